"""Making segments of tracks, and giving back the space of those that are gone."""

from dataclasses import replace

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.catalogue.index import Index
from coverfuse.errors import InputError
from coverfuse.io.schema import feature_column
from coverfuse.io.segments import Segment, Segments
from coverfuse.retrieval.scoring import Scoring

SEGMENT = 10_000  # the most tracks in one file, and so in memory
_MOST_DEAD = 0.1  # of a segment, that were replaced


def seal(catalogue: Catalogue) -> Index:
    """Its index, with the readable extracted tracks as a last segment, in place of those that have their ids.

    That takes in the small segments before it, so that there are never many.
    """
    index, extracted = catalogue.index, catalogue.extracted
    readable = np.setdiff1d(np.arange(len(extracted.tracks)), list(extracted.skipped))
    if not len(readable):
        return index
    parts, size, offered = list(index.segments.parts), len(readable), extracted.offered[readable]
    while parts and len(parts[-1]) <= min(size, SEGMENT - size):
        size += len(parts.pop())
    merged, serials = (
        np.arange(index.segments.starts[len(parts)], catalogue.indexed),
        index.added + np.arange(len(readable)),
    )
    parts.append(
        _segment(
            catalogue,
            np.append(merged, catalogue.indexed + readable),
            np.append(index.segments.serials[merged], serials),
        )
    )
    replaced = index.segments.rows_with("id", extracted.tracks["id"].iloc[readable[offered]])
    segments = replace(index.segments, parts=tuple(parts)).without(
        np.append(replaced, catalogue.indexed + np.flatnonzero(~offered))
    )
    return replace(index, segments=segments, added=index.added + len(readable))


def rewritten(catalogue: Catalogue, number: int, *, at_once: bool) -> Index:
    """Its index, with this segment's dead tracks gone if they are many, or ``at_once``. The cohort's must stay."""
    index, segments = catalogue.index, catalogue.index.segments
    rows = np.arange(*segments.starts[number : number + 2])
    kept = rows[segments.live[rows] | np.isin(rows, index.basis.cohort)]
    if len(rows) - len(kept) <= (0 if at_once else _MOST_DEAD * len(rows)):
        return index
    own = [_segment(catalogue, kept, segments.serials[kept])] if len(kept) else []
    gone = segments.serials[np.setdiff1d(rows, kept)].tolist()
    after = Segments(
        (*segments.parts[:number], *own, *segments.parts[number + 1 :]), (segments.dead or frozenset()) - {*gone}
    )
    cohort = after.rows_of(segments.serials[index.basis.cohort]).tolist() if after.size else []
    return replace(index, segments=after, basis=replace(index.basis, cohort=cohort))


def _segment(catalogue: Catalogue, rows: np.ndarray, serials: np.ndarray) -> Segment:
    view = catalogue.view(np.append(rows, catalogue.index.basis.cohort).astype(int))
    if not view.scorers:
        raise InputError(f"no track has anything to compare by in {', '.join(catalogue.index.basis.modalities)}")
    tracks, positions = catalogue.tracks(rows), view.positions(rows)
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
        if arrays := scorer.search_arrays(positions[present]):
            searched[name] = arrays | {"rows": np.flatnonzero(present)}
    return Segment.pack(tracks, serials, columns, searched)
