"""Labelled pairs of a song and a video, with columns named ``query_FIELD``, ``candidate_FIELD`` and ``label``."""

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.datasets import read_file
from coverfuse.io.tables import TABLE_ENDINGS, Source, as_path, as_text, read_table
from coverfuse.io.text import ending

FIELDS = ("title", "artist", "video_title", "channel", "description")
_KNOWN = {"label", *(f"{side}_{field}" for side in ("query", "candidate") for field in FIELDS)}


def read_title_pairs(source: Source) -> pd.DataFrame | None:
    """The pairs, with every field as a column and ``label`` true or false; None if the source is not such a table."""
    path = as_path(source)
    if not (ending(path) in TABLE_ENDINGS and read_file(path) is None if path else isinstance(source, pd.DataFrame)):
        return None
    table = read_table(source, {*_KNOWN, "id", "work", "title"})
    if not table.cells.columns.str.startswith(("query_", "candidate_")).any():
        return None
    table.require("query_title", "label")
    if "candidate_title" not in table and "candidate_video_title" not in table:
        raise InputError(f"{table.source}: no 'candidate_video_title' or 'candidate_title' column")
    pairs = table.cells.reindex(columns=sorted(_KNOWN - {"label"})).apply(as_text)
    pairs["candidate_video_title"] = pairs["candidate_video_title"].fillna(pairs["candidate_title"])
    table.with_cells(pairs).require("candidate_video_title")
    return pairs.assign(label=table.flags("label").astype(bool)).reset_index(drop=True)


def side_of(pairs: pd.DataFrame, side: str) -> pd.DataFrame:
    """The queries or the candidates, as tracks."""
    return pairs[[f"{side}_{field}" for field in FIELDS]].set_axis(list(FIELDS), axis=1)
