"""Deciding which modalities must read an edited track's files again."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.data.identity import digest_if_readable, filled_cells, with_sources
from coverfuse.features.base import Modality
from coverfuse.features.resources import Resources
from coverfuse.indexing.columns import RENEW, Cells, for_extraction, has_arrays, lists, reads_files, with_listed
from coverfuse.indexing.recordings import span_columns
from coverfuse.io.schema import FILES, HIDDEN, TRACK_COLUMNS, digest_column
from coverfuse.retrieval.extraction import collection_of
from coverfuse.retrieval.requests import answer_requests
from coverfuse.retrieval.selection import has_modality

# The columns that say how files are read: which stretch of them, and those that are neither content nor labels.
_READING_COLUMNS = {name for column in FILES for name in span_columns(column)}
_READING_COLUMNS |= {column.name for column in TRACK_COLUMNS if not column.content and column.name not in HIDDEN}
_BATCH = 1000  # tracks whose arrays are in memory at once


def modalities_touched(modalities: Sequence[Modality], columns: set[str]) -> set[str]:
    """Return the modalities whose arrays may change with these columns."""
    touched = set()
    for modality in modalities:
        inputs = _READING_COLUMNS.union(modality.columns) if reads_files(modality) else set(modality.columns)
        if columns & inputs:
            touched.add(modality.name)
    return touched


def can_extract(tracks: Sequence[Cells], modality: Modality, resources: Resources) -> np.ndarray:
    """Return for each track whether every file that the modality would read of it is there, as the index knows it."""
    are_at_hand = np.ones(len(tracks), bool)
    if not tracks:
        return are_at_hand
    table = with_sources(for_extraction(pd.DataFrame(tracks)))
    for request in modality.requests(collection_of(table, resources)):
        if request.source in FILES:
            for row in np.flatnonzero(request.rows).tolist():
                are_at_hand[row] &= _is_at_hand(tracks[row], request.source, resources)
    return are_at_hand | ~has_modality(table, modality)


def with_the_rest_renewed(tracks: pd.DataFrame, modality: Modality, resources: Resources) -> pd.DataFrame:
    """Where most tracks that have a modality ``RENEW`` it, let the others do so too, if all their files are at hand.

    Its statistics can then be counted anew, so they do not depend on which tracks happened to get it first.
    """
    is_renewed = lists(tracks, RENEW, modality.name)
    is_kept = has_arrays(tracks, modality) & ~is_renewed
    if 0 < is_kept.sum() < is_renewed.sum() and can_extract(filled_cells(tracks[is_kept]), modality, resources).all():
        return with_listed(tracks, RENEW, [modality.name], is_kept)
    return tracks


def unreadable_files(tracks: Sequence[Cells], modalities: Sequence[Modality], resources: Resources) -> dict[int, str]:
    """Extract from the tracks' files into the store, and return by position why any could not be read."""
    causes: dict[int, str] = {}
    for start in range(0, len(tracks), _BATCH):
        collection = collection_of(for_extraction(pd.DataFrame(tracks[start : start + _BATCH])), resources)
        requests = [request for modality in modalities for request in modality.requests(collection)]
        skipped = answer_requests(collection.tracks, requests, resources).skipped
        causes |= {start + position: cause for position, cause in skipped.items()}
    return causes


def _is_at_hand(track: Cells, column: str, resources: Resources) -> bool:
    if column not in track or digest_column(column) not in track:
        return False
    return digest_if_readable(track[column], resources.cache) == track[digest_column(column)]
