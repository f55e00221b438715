"""Queries and candidates: each track's role, and which queries are tracks of the catalogue."""

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.io.schema import CONTENT
from coverfuse.io.tables import Columns, Source
from coverfuse.io.tracks import load_tracks, read_source


def is_query(tracks: pd.DataFrame) -> np.ndarray:
    return (tracks["role"] != "candidate").to_numpy() if "role" in tracks else np.ones(len(tracks), bool)


def is_candidate(tracks: pd.DataFrame) -> np.ndarray:
    return (tracks["role"] != "query").to_numpy() if "role" in tracks else np.ones(len(tracks), bool)


def read_tracks(tracks: Source, queries: Source | None, subset: str | None, columns: Columns | None) -> pd.DataFrame:
    """A catalogue and its queries, if they are other than its own tracks, as one table with roles."""
    table = load_tracks(tracks, subset=subset, columns=columns)
    return table if queries is None else _join_queries(table, read_queries(queries, columns))


def read_queries(source: Source, columns: Columns | None) -> pd.DataFrame:
    queries = read_source(source, columns=columns, strict=False)
    return queries[is_query(queries)].reset_index(drop=True)


def find_queries(catalogue: pd.DataFrame, queries: pd.DataFrame) -> np.ndarray:
    """Each query's row in the catalogue, or -1. It is a catalogue track if it has its id and nothing in it differs."""
    places = pd.Index(catalogue["id"]).get_indexer(queries["id"])
    content = queries.columns.intersection(CONTENT)
    if (places < 0).any() and content.empty:
        raise InputError(f"the queries {some(queries.loc[places < 0, 'id'])} are not among the tracks")
    namesakes = catalogue.reset_index(drop=True).reindex(places, columns=content)
    for column in content:
        agree = [np.array_equal([a], [b]) for a, b in zip(queries[column], namesakes[column], strict=True)]
        places = np.where(queries[column].isna().to_numpy() | agree, places, -1)
    return places


def _join_queries(catalogue: pd.DataFrame, queries: pd.DataFrame) -> pd.DataFrame:
    places = find_queries(catalogue, queries)
    asked, offered = np.isin(np.arange(len(catalogue)), places), is_candidate(catalogue)
    roles = pd.Series(np.where(asked, "query", "candidate")).mask(asked & offered)
    members = catalogue.assign(role=roles)[asked | offered]
    return pd.concat([members, queries[places < 0].assign(role="query")], ignore_index=True)
