"""Converts the card and the tables of an older index to the current format, as they are read.

The reader in ``io`` calls this module, so it imports nothing from the package but its sibling ``cards``.
"""

import json
from collections.abc import Callable, Mapping
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from coverfuse.migrations.cards import Json, manifest_of_format_1

_FIRST_DEFAULT_MODALITIES = {"audio", "phonemes", "lyrics", "metadata"}
_FIRST_SEGMENT_SIZE = 10_000  # releases 1 and 2 drew the cohort and the statistics from at most so many first rows


def upgrade_index_card(card: Json, folder: Path) -> Json:
    """Return an index's card in the current format. If an earlier release wrote it, ``release`` says which."""
    if "reference_size" in card:
        return card
    card = _card_of_format_1(card, folder) if card["format"] == 1 else card | {"release": 2}
    return card | {
        "reference_size": _FIRST_SEGMENT_SIZE,
        "has_default_modalities": set(card["basis"]["modalities"]) == _FIRST_DEFAULT_MODALITIES,
    }


def _card_of_format_1(card: Json, folder: Path) -> Json:
    """Format 1 had no checksums and no search file, and a later row replaced an earlier one with the same id."""
    basis = card["basis"]
    ids = []
    for segment in card["segments"]:
        with pa.OSFile(str(folder / f"{segment}.tracks.arrow")) as file:
            ids += pa.ipc.open_file(file).read_all()["id"].to_pylist()
    return card | {
        "release": 1,
        "basis": {
            "modalities": basis["modalities"],
            "options": basis["options"],
            "cohort": basis["sample"],
            "large": basis["thrifty"],
            "counts": basis["counts"],
        },
        "manifest": manifest_of_format_1(basis["modalities"], card["models"]),
        "statistics": basis["statistics"],
        "search": None,
        "added": len(ids),
        "dead": np.flatnonzero(pd.Index(ids).duplicated(keep="last")).tolist(),
        "checksums": {},
    }


def upgrade_segment_table(table: pa.Table, first_row: int, read_places: Callable[[], Json]) -> pa.Table:
    """Return a segment's table in the current format. In format 1, it had neither serials nor its arrays' places."""
    metadata = table.schema.metadata or {}
    if b"places" in metadata:
        return table
    table = table.append_column("@serial", [first_row + np.arange(len(table))])
    return table.replace_schema_metadata(metadata | {b"places": json.dumps(read_places())})


def infer_suggested_columns(track: Mapping[str, Any]) -> set[str]:
    """Tell which cells of a track came from its file's path, for releases 1 and 2, which did not record that.

    They are those that the path would have given. Any other may have been typed, and so is taken to be.
    """
    if not isinstance(track.get("audio"), str):
        return set()
    path = PurePosixPath(track["audio"].replace("\\", "/"))
    name = track["id"].rpartition("~")[0] or track["id"]
    suggested = set()
    if any(f"/{form}".endswith((f"/{name}", f"/{track['id']}")) for form in (path, path.with_suffix(""))):
        suggested.add("id")
        if "/" in name and track.get("work") == name.partition("/")[0]:
            suggested.add("work")
    if track.get("title") == path.stem.replace("_", " ").strip():
        suggested.add("title")
    return suggested
