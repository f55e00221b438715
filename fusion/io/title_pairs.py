"""The reader of labelled pairs of a song and a video: columns ``query_FIELD``, ``candidate_FIELD`` and ``label``."""

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.datasets import read_file
from coverfuse.io.tables import TABLE_ENDINGS, Source, as_path, as_text, read_table
from coverfuse.io.text import ending

FIELDS = ("title", "artist", "video_title", "channel", "description")  # the text that each side of a pair may have
_FIELD_COLUMNS = sorted([f"query_{field}" for field in FIELDS] + [f"candidate_{field}" for field in FIELDS])
_KNOWN_COLUMNS = {*_FIELD_COLUMNS, "label", "id", "work", "title"}  # in the header of such pairs, or of tracks


def read_title_pairs(source: Source) -> pd.DataFrame | None:
    """Read the pairs, with every field as a column and a boolean ``label``. Return None for any other source."""
    if not _is_plain_table(source):
        return None
    table = read_table(source, _KNOWN_COLUMNS)
    if not table.cells.columns.str.startswith(("query_", "candidate_")).any():
        return None
    table.require("query_title", "label")
    if "candidate_title" not in table and "candidate_video_title" not in table:
        raise InputError(f"{table.source}: no 'candidate_video_title' or 'candidate_title' column")
    pairs = table.cells.reindex(columns=_FIELD_COLUMNS).apply(as_text)
    pairs["candidate_video_title"] = pairs["candidate_video_title"].fillna(pairs["candidate_title"])
    table.with_cells(pairs).require("candidate_video_title")
    return pairs.assign(label=table.flags("label").astype(bool)).reset_index(drop=True)


def side_of(pairs: pd.DataFrame, side: str) -> pd.DataFrame:
    """Take the "query" or the "candidate" ``side`` of the pairs as a table of tracks, with a row for each pair."""
    return pairs[[f"{side}_{field}" for field in FIELDS]].set_axis(list(FIELDS), axis=1)


def _is_plain_table(source: Source) -> bool:
    """Check whether the source is a DataFrame, or a table's file that is not one of a known data set."""
    if path := as_path(source):
        return ending(path) in TABLE_ENDINGS and read_file(path) is None
    return isinstance(source, pd.DataFrame)
