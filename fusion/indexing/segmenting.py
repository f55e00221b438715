"""Packing tracks into segments, and giving back the space of dead rows."""

from dataclasses import replace

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.catalogue.index import Index
from coverfuse.errors import InputError
from coverfuse.io.schema import feature_column
from coverfuse.io.segments import Segment, Segments
from coverfuse.retrieval.scoring import Scoring

SEGMENT_SIZE = 10_000  # the most tracks in one file, and so in memory


def with_new_segment(catalogue: Catalogue) -> Index:
    """Return the catalogue's index with the readable extracted tracks as its last segment.

    They replace the tracks that have their ids. The new segment takes in the smaller ones before it, so that there
    are never many. Every row keeps its number.
    """
    index = catalogue.index
    readable = np.setdiff1d(np.arange(len(catalogue.extracted.tracks)), list(catalogue.extracted.skipped))
    if not len(readable):
        return index
    parts = list(index.segments.parts)
    size = len(readable)
    while parts and len(parts[-1]) <= min(size, SEGMENT_SIZE - size):
        size += len(parts.pop())
    merged_rows = np.arange(index.segments.starts[len(parts)], index.segments.size)
    rows = np.append(merged_rows, index.segments.size + readable)
    serials = np.append(index.segments.serials[merged_rows], index.next_serial + np.arange(len(readable)))
    parts.append(_pack(catalogue, rows, serials))
    replaced = index.segments.rows_with("id", catalogue.extracted.tracks["id"].iloc[readable])
    segments = replace(index.segments, parts=tuple(parts)).without(replaced)
    return replace(index, segments=segments, next_serial=index.next_serial + len(readable))


def droppable_rows(index: Index, number: int) -> np.ndarray:
    """Return the rows of a segment that are dead and are no reference tracks."""
    rows = np.arange(*index.segments.starts[number : number + 2])
    return rows[~index.segments.live[rows] & (rows >= index.reference_size)]


def compacted(catalogue: Catalogue, number: int) -> Index:
    """Return the catalogue's index with one segment packed again, without its droppable rows."""
    index = catalogue.index
    segments = index.segments
    dropped = droppable_rows(index, number)
    kept = np.setdiff1d(np.arange(*segments.starts[number : number + 2]), dropped)
    parts = list(segments.parts)
    parts[number : number + 1] = [_pack(catalogue, kept, segments.serials[kept])] if len(kept) else []
    dead = segments.dead.difference(segments.serials[dropped].tolist())
    return replace(index, segments=Segments(tuple(parts), dead))


def _pack(catalogue: Catalogue, rows: np.ndarray, serials: np.ndarray) -> Segment:
    """Make a segment of these rows: their table, their arrays, their cohort scores and their search arrays."""
    view = catalogue.view(np.append(rows, catalogue.index.basis.cohort).astype(int))
    if not view.scorers and not catalogue.index.files:  # a saved index must be able to lose its last useful track
        raise InputError(f"no track has anything to compare by in {', '.join(catalogue.index.basis.modalities)}")
    tracks = catalogue.tracks(rows)
    positions = view.positions(rows)
    columns = {
        feature_column(modality.name, name): arrays
        for modality in catalogue.modalities
        for name, arrays in catalogue.collection(modality.name, rows, tracks).arrays.items()
    }
    for column, scores in Scoring(catalogue, view, rows, {}).cohort_scores().items():
        columns[column] = list(scores[positions])
    searched = {}
    for name, scorer in view.named_scorers().items():
        present = scorer.present[positions]
        search_arrays = scorer.search_arrays(positions[present])
        if search_arrays:
            searched[name] = search_arrays | {"rows": np.flatnonzero(present)}
    return Segment.pack(tracks, serials, columns, searched)
