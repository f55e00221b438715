"""Telling whether a file holds the recording that an index has of a track."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.features.base import Modality, Scorer
from coverfuse.indexing.columns import ROW, Cells, for_extraction
from coverfuse.io.schema import FILES, digest_column
from coverfuse.retrieval.extraction import extract
from coverfuse.retrieval.selection import Selection

_BATCH = 1000  # tracks whose arrays are in memory at once
_SAME_LENGTH = 1.0  # seconds: encoders pad a recording by less
_NEIGHBOURS = 3  # among which a track's own recording is sought
Span = tuple[float | None, ...]


def span_columns(column: str) -> tuple[str, str]:
    """Return the columns that say which stretch of a file a track is, as for the tracks of a cue sheet."""
    return f"{column}_start", f"{column}_end"


def content_of(track: Cells, column: str) -> tuple[str, Span] | None:
    """Return the digest of a track's file with the stretch of it that the track is; None if there is no digest."""
    if digest_column(column) not in track:
        return None
    span = tuple(float(track[name]) if name in track else None for name in span_columns(column))
    return track[digest_column(column)], span


def has_file(track: Cells, column: str) -> bool:
    return column in track or digest_column(column) in track


def are_same_recordings(catalogue: Catalogue, pairs: Sequence[tuple[Cells, Cells]]) -> np.ndarray:
    """For each indexed track and the cells that it would get, return whether it would still be the same recording.

    Each file that differs must be a duplicate by the scorers, and be as long, so that no clip stands for the whole.
    Where the index has nothing to tell by, a file may join a track, but not take the place of another.
    """
    changes = [
        (number, column)
        for number, (old, new) in enumerate(pairs)
        for column in FILES
        if content_of(new, column) not in (None, content_of(old, column))
    ]
    are_same = np.ones(len(pairs), bool)
    for start in range(0, len(changes), _BATCH):
        batch = changes[start : start + _BATCH]
        rows = np.array([pairs[number][0][ROW] for number, _ in batch])
        tracks = [_with_one_file(pairs[number][1], column) for number, column in batch]
        modalities = _modalities_that_tell(catalogue, rows)
        with_tracks = _extracted(catalogue, tracks, modalities)
        can_tell, is_duplicate = _compare(with_tracks, rows, with_tracks.indexed + np.arange(len(batch)))
        for place, (number, column) in enumerate(batch):
            if can_tell[place]:
                are_same[number] &= is_duplicate[place]
            else:
                are_same[number] &= not has_file(pairs[number][0], column)
    return are_same


def find_retagged(catalogue: Catalogue, tracks: Sequence[Cells], rows: np.ndarray) -> list[tuple[int, int]]:
    """Find tracks that are among these ``rows`` of the index, though both their path and their file's bytes are new.

    Returns pairs of a track's position and a row. Nothing else links the two, so a duplicate is not enough: some of
    their arrays must be identical, as they are when only tags have changed.
    """
    modalities = _modalities_that_tell(catalogue, rows[:_BATCH]) if len(tracks) and len(rows) else []
    matches = []
    for start in range(0, len(tracks) if modalities else 0, _BATCH):
        with_tracks = _extracted(catalogue, tracks[start : start + _BATCH], modalities)
        nearest = with_tracks.neighbours(np.arange(with_tracks.indexed, len(with_tracks)), _NEIGHBOURS)
        if nearest is None:
            continue
        nearest = nearest[np.isin(nearest.candidates, rows)]
        nearest = nearest[_compare(with_tracks, nearest.candidates, nearest.queries)[1]]
        for query, row in zip(nearest.queries.tolist(), nearest.candidates.tolist(), strict=True):
            if _share_an_array(with_tracks, np.array([row, query])):
                matches.append((start + query - with_tracks.indexed, row))
    return matches


def _with_one_file(track: Cells, column: str) -> Cells:
    """Return the track without its other files, which a modality might prefer to this one."""
    return {name: cell for name, cell in track.items() if name == column or name not in FILES}


def _tells_duplicates(scorer: Scorer) -> bool:
    return type(scorer).duplicates is not Scorer.duplicates


def _modalities_that_tell(catalogue: Catalogue, rows: np.ndarray) -> list[Modality]:
    """Return the modalities that can tell duplicates of any of these rows."""
    scorers = catalogue.view(rows).scorers
    names = [name for name in scorers if any(map(_tells_duplicates, scorers[name]))]
    return [modality for modality in catalogue.modalities if modality.name in names]


def _extracted(catalogue: Catalogue, tracks: Sequence[Cells], modalities: list[Modality]) -> Catalogue:
    """Return the catalogue's index, followed by these tracks as queries, by these modalities alone."""
    table = for_extraction(pd.DataFrame(tracks)).assign(role="query")
    return extract(catalogue.index, table, Selection(modalities, []), catalogue.resources, quiet=True)


def _compare(catalogue: Catalogue, old_rows: np.ndarray, new_rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each pair of rows, return whether a scorer knows the old recording, and whether the new is a whole copy."""
    can_tell = np.zeros(len(old_rows), bool)
    is_duplicate = np.zeros(len(old_rows), bool)
    if not len(old_rows):
        return can_tell, is_duplicate
    view = catalogue.view(np.append(old_rows, new_rows))
    old = view.positions(old_rows)
    new = view.positions(new_rows)
    is_as_long = np.abs(view.seconds[old] - view.seconds[new]) <= _SAME_LENGTH
    for scorer in filter(_tells_duplicates, view.named_scorers().values()):
        can_tell |= scorer.present[old]
        asked = np.flatnonzero(scorer.present[old] & scorer.present[new] & is_as_long)
        answers = scorer.duplicates(new[asked], old[asked]) if len(asked) else None
        if answers is not None:
            is_duplicate[asked] |= answers
    return can_tell, is_duplicate


def _share_an_array(catalogue: Catalogue, rows: np.ndarray) -> bool:
    """Return whether any array is identical in two rows."""
    tracks = pd.DataFrame(index=rows)
    return any(
        first is not None and second is not None and np.array_equal(first, second)
        for modality in catalogue.modalities
        for first, second in catalogue.collection(modality.name, rows, tracks).arrays.values()
    )
