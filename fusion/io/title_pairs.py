"""Labelled pairs of a song and a video, with columns named ``query_FIELD``, ``candidate_FIELD`` and ``label``."""

from pathlib import Path

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.tables import Source, as_flags, as_text, read_table, require

FIELDS = ("title", "artist", "video_title", "channel", "description")
_KNOWN = {"label", *(f"{side}_{field}" for side in ("query", "candidate") for field in FIELDS)}


def read_title_pairs(source: Source) -> pd.DataFrame | None:
    """The pairs, with every field as a column and ``label`` true or false; None if the source is not such a table."""
    if not isinstance(source, pd.DataFrame) and Path(source).suffix.lower() not in (
        ".csv",
        ".tsv",
        ".parquet",
        ".jsonl",
    ):
        return None
    table = read_table(source, {*_KNOWN, "id", "work", "title"})
    if not table.columns.str.startswith(("query_", "candidate_")).any():
        return None
    require(table, "query_title", "label")
    if not {"candidate_title", "candidate_video_title"} & set(table):
        raise InputError(f"{table.attrs['source']}: no 'candidate_video_title' or 'candidate_title' column")
    pairs = table.reindex(columns=sorted(_KNOWN - {"label"})).apply(as_text)
    pairs["candidate_video_title"] = pairs["candidate_video_title"].fillna(pairs["candidate_title"])
    require(pairs, "candidate_video_title")
    return pairs.assign(label=as_flags(table, "label").astype(bool)).reset_index(drop=True)


def side_of(pairs: pd.DataFrame, side: str) -> pd.DataFrame:
    """The queries or the candidates, as tracks."""
    return pairs[[f"{side}_{field}" for field in FIELDS]].set_axis(list(FIELDS), axis=1)
