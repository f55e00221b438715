"""``index``: keep a catalogue ready for queries."""

from pathlib import Path
from typing import Unpack

import pandas as pd
from filelock import FileLock

from coverfuse.errors import InputError, some
from coverfuse.indexing.growing import build, grow
from coverfuse.indexing.index import FINGERPRINT, fingerprints, open_index
from coverfuse.io.atomic import LOCK, check_model_folder
from coverfuse.io.tables import Source
from coverfuse.io.tracks import load_tracks
from coverfuse.labels import is_candidate
from coverfuse.models.folders import CARD
from coverfuse.options import BUILT_IN, Options, asked_modalities, read_settings
from coverfuse.store import Store


def index(tracks: Source, *, output: str | Path, **options: Unpack[Options]) -> pd.DataFrame:
    """Make an index of ``tracks`` in the folder ``output``, or add them to the one that is there.

    ``rank`` takes the folder in place of tracks. A track whose id is there already replaces it, if anything in
    it has changed. Returns each track's ``id`` and ``status``: added, replaced, unchanged or skipped.

    >>> coverfuse.index("catalogue.csv", output="index")
    >>> coverfuse.rank("index", queries="humming.mp3", top=10)
    """
    read_settings(options)
    folder, asked = Path(output).expanduser(), asked_modalities(options)
    check_model_folder(folder, "index")
    if unknown := [getattr(name, "name", name) for name in asked or () if name not in BUILT_IN]:
        raise InputError(f"an index cannot hold {some(unknown)}; choose from {', '.join(BUILT_IN)}")
    table = load_tracks(tracks)
    table = table[is_candidate(table)]
    table[FINGERPRINT] = fingerprints(table, Store(options.get("store")))
    with FileLock(folder / LOCK):
        if (folder / CARD).exists():
            before = open_index(folder)
            if asked and set(asked) != set(before.basis.modalities):
                raise InputError(f"{folder} indexes {', '.join(before.basis.modalities)}: leave out --modalities")
            known = before.labels[before.live]
            unchanged = _among(table, known, FINGERPRINT)
            after = before if unchanged.all() else grow(before, table[~unchanged], options)
        else:
            known, unchanged = table[:0], pd.Series(False, table.index)
            after = build(folder, table, [name for name in BUILT_IN if name in (asked or BUILT_IN)], options)
    status = pd.Series("added", table.index).mask(_among(table, known, "id"), "replaced")
    status[unchanged] = "unchanged"
    status[~_among(table, after.labels[after.live], FINGERPRINT)] = "skipped"
    return table[["id"]].assign(status=status).reset_index(drop=True)


def _among(tracks: pd.DataFrame, others: pd.DataFrame, column: str) -> pd.Series:
    return tracks[column].astype(object).isin(others[column].astype(object))  # Arrow's text is slow at this
