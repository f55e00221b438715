"""Finds a job's queries in its catalogue, and accounts for those that cannot be read."""

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.identity import identified
from coverfuse.data.queries import find_queries
from coverfuse.errors import UnreadableQueriesError
from coverfuse.io.schema import FILES, FINGERPRINT, digest_column


def own_queries(catalogue: Catalogue) -> np.ndarray:
    """Return the rows that are queries if the user gives no others, in the user's order."""
    tracks = catalogue.extracted.tracks
    if not len(tracks):
        return np.flatnonzero(catalogue.index.segments.live)
    rows = catalogue.extracted.queries()
    return rows[np.argsort(tracks.index[rows])]


def indexed_rows(catalogue: Catalogue, queries: pd.DataFrame) -> np.ndarray:
    """Return each query's row in the catalogue's index, or -1 if it is not one of the index's tracks."""
    segments = catalogue.index.segments
    rows_with_same_id = segments.rows_with("id", queries["id"])
    indexed = segments.tracks(rows_with_same_id)
    queries = identified(queries, catalogue.resources.cache)
    by_fingerprint = pd.Index(indexed[FINGERPRINT]).get_indexer(queries[FINGERPRINT])
    by_cells = find_queries(indexed, queries)
    by_cells[has_other_files(queries, indexed.reindex(by_cells))] = -1
    return np.append(rows_with_same_id, -1)[np.maximum(by_fingerprint, by_cells)]


def has_other_files(tracks: pd.DataFrame, indexed: pd.DataFrame) -> np.ndarray:
    """Tell, row by row, which ``identified`` tracks have a file that differs from the ``indexed`` track's."""
    differs = np.zeros(len(tracks), bool)
    for column in tracks.columns.intersection(list(map(digest_column, FILES))):
        if column in indexed:
            both_known = tracks[column].notna().to_numpy() & indexed[column].notna().to_numpy()
            differs |= both_known & (tracks[column].to_numpy(object) != indexed[column].to_numpy(object))
    return differs


def unreadable(catalogue: Catalogue, rows: np.ndarray) -> dict[str, str]:
    """Return, by id, why each of these rows whose file cannot be read was skipped."""
    skipped = catalogue.extracted.skipped
    return {catalogue.ids[row]: skipped[row - catalogue.indexed] for row in rows[~catalogue.usable()[rows]]}


def refuse_unreadable(causes: dict[str, str], queries: int) -> None:
    """Raise an error with the ``causes`` if all of so many ``queries`` are unreadable."""
    if causes and len(causes) >= queries:
        raise UnreadableQueriesError(causes)
