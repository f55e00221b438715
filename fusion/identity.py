"""Telling which track is which: across tables, across systems' names for them, and by content."""

import contextlib
from collections import defaultdict
from pathlib import Path, PurePosixPath

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.features.collection import digest
from coverfuse.io.tracks import CONTENT


def find_rows(
    names: pd.Index | pd.Series,
    tracks: pd.DataFrame,
    source: str,
    *,
    among: np.ndarray | None = None,
    whole: pd.DataFrame | None = None,
) -> np.ndarray:
    """The row of each name: a track's id, or a path that ends as just one track's id or audio file does.

    Where a query and a candidate share an id, the rows ``among`` win. If ``tracks`` are a subset of
    ``whole``, a name that only the whole has gets -1.
    """
    coded = names.array if isinstance(names.dtype, pd.CategoricalDtype) else None
    codes, distinct = pd.factorize(names) if coded is None else (coded.codes, coded.categories)
    order = np.arange(len(tracks)) if among is None else np.argsort(~among, kind="stable")
    ids = tracks["id"].iloc[order]
    places = pd.Index(ids.drop_duplicates()).get_indexer(distinct)
    rows = np.where(places >= 0, order[~ids.duplicated()][places], -1)
    if (rows < 0).any() and whole is not None and len(whole) != len(tracks):
        rows[rows < 0] = pd.Index(tracks["id"]).get_indexer(
            whole["id"].iloc[find_rows(distinct[rows < 0], whole, source)]
        )
        return rows[codes]
    if (rows < 0).any():
        endings = _endings_of(tracks)
        for number in np.flatnonzero(rows < 0):
            matches = next((endings[ending] for ending in _endings(distinct[number]) if ending in endings), set())
            rows[number] = next(iter(matches)) if len(matches) == 1 else -1
    if (rows < 0).any():
        raise InputError(f"{source}: the tracks lack {some(distinct[rows < 0])}")
    return rows[codes]


def _endings_of(tracks: pd.DataFrame) -> dict[str, set[int]]:
    endings = defaultdict(set)
    for column in tracks.columns.intersection(["id", "audio", "chroma"]):
        for row, name in enumerate(tracks[column]):
            for ending in _endings(name) if isinstance(name, str) else ():
                endings[ending].add(row)
    return endings


def _endings(name: str) -> list[str]:
    """A path's ever shorter tails, each with and without its file ending."""
    parts = name.replace("\\", "/").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    suffix = PurePosixPath(name).suffix
    return [form for tail in tails for form in (tail, tail.removesuffix(suffix if suffix[1:2].isalpha() else ""))]


def blind_order(tracks: pd.DataFrame) -> np.ndarray:
    """A shuffle decided by content, so that neither ties nor samples follow the labels or the row order."""
    keys = pd.Series(None, tracks.index, object)
    for column in (name for name in CONTENT if name in tracks):
        unset = keys.isna() & tracks[column].notna()
        keys[unset] = tracks.loc[unset, column].map(_glance if column in ("audio", "chroma") else digest)
    return np.lexsort((tracks["id"].map(digest).to_numpy(str), keys.fillna("").to_numpy(str)))


def _glance(source: str | np.ndarray) -> str:
    """A hash of a little of a file, which is enough to shuffle by."""
    if isinstance(source, np.ndarray):
        return digest(source)
    with contextlib.suppress(OSError), Path(source).open("rb") as file:
        size = file.seek(0, 2)
        file.seek(size // 2)
        return digest((size, file.read(1024)))
    return "unreadable"  # sorts after every hash
