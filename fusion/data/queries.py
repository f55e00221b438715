"""Queries and candidates: each track's role, and which queries are tracks of the catalogue."""

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.io.schema import CONTENT
from coverfuse.io.tables import Columns, Source
from coverfuse.io.tracks import load_tracks, read_source


def is_query(tracks: pd.DataFrame) -> np.ndarray:
    """Flag the tracks that are queries. A track without a ``role`` is both a query and a candidate."""
    return (tracks["role"] != "candidate").to_numpy() if "role" in tracks else np.ones(len(tracks), bool)


def is_candidate(tracks: pd.DataFrame) -> np.ndarray:
    """Flag the tracks that are candidates. A track without a ``role`` is both a query and a candidate."""
    return (tracks["role"] != "query").to_numpy() if "role" in tracks else np.ones(len(tracks), bool)


def read_tracks(tracks: Source, queries: Source | None, subset: str | None, columns: Columns | None) -> pd.DataFrame:
    """Read a catalogue and its ``queries``, if those are given apart from it, as one table with roles."""
    catalogue = load_tracks(tracks, subset=subset, columns=columns)
    if queries is None:
        return catalogue
    return _join_queries(catalogue, read_queries(queries, columns), keeps_roles=subset is not None)


def read_queries(source: Source, columns: Columns | None) -> pd.DataFrame:
    """Read a source of tracks, and leave out those whose role is to be candidates only."""
    tracks = read_source(source, columns=columns, strict=False)
    if not is_query(tracks).any():
        raise InputError("none of the queries is one: each has the role of a candidate or a cover")
    return tracks[is_query(tracks)].reset_index(drop=True)


def find_queries(catalogue: pd.DataFrame, queries: pd.DataFrame) -> np.ndarray:
    """Find each query's row in the catalogue, or -1 if it is a new track.

    A query is a track of the catalogue if it has that track's id, and none of the content that it brings differs.
    """
    rows = pd.Index(catalogue["id"]).get_indexer(queries["id"])
    content_columns = queries.columns.intersection(CONTENT)
    if (rows < 0).any() and content_columns.empty:
        raise InputError(f"the queries {some(queries.loc[rows < 0, 'id'])} are not among the tracks")
    tracks_with_same_id = catalogue.reset_index(drop=True).reindex(rows, columns=content_columns)
    for column in content_columns:
        cells = zip(queries[column], tracks_with_same_id[column], strict=True)
        is_equal = [np.array_equal([query_cell], [track_cell]) for query_cell, track_cell in cells]  # may be arrays
        is_empty = queries[column].isna().to_numpy()
        rows = np.where(is_empty | is_equal, rows, -1)
    return rows


def _join_queries(catalogue: pd.DataFrame, queries: pd.DataFrame, *, keeps_roles: bool) -> pd.DataFrame:
    """Make one table of the catalogue's candidates and the ``queries``, with the new tracks at its end.

    Unless it ``keeps_roles``, queries that are all new search every track of the catalogue, as they would its index.
    """
    query_rows = find_queries(catalogue, queries)
    query_mask = np.isin(np.arange(len(catalogue)), query_rows)
    candidate_mask = is_candidate(catalogue)
    if not keeps_roles and not query_mask.any():
        candidate_mask = np.ones(len(catalogue), bool)
    roles = pd.Series(np.where(query_mask, "query", "candidate"))
    roles = roles.mask(query_mask & candidate_mask)  # no role means both
    known_tracks = catalogue.assign(role=roles)[query_mask | candidate_mask]
    new_tracks = queries[query_rows < 0].assign(role="query")
    return pd.concat([known_tracks, new_tracks], ignore_index=True)
