"""Telling which track is which: across tables, across systems' names for them, and by content."""

import contextlib
from collections import defaultdict
from pathlib import Path, PurePosixPath
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.queries import is_candidate, is_query
from coverfuse.errors import InputError, some
from coverfuse.features.arrays import digest
from coverfuse.features.resources import Cache
from coverfuse.io.folders import composed
from coverfuse.io.pairs import PairTable
from coverfuse.io.schema import CONTENT, FILES, FINGERPRINT, ORDER, digest_column


def find_rows(
    names: pd.Index | pd.Series,
    tracks: pd.DataFrame,
    source: str,
    *,
    among: np.ndarray | None = None,
    whole: pd.DataFrame | None = None,
) -> np.ndarray:
    """The row of each name: a track's id, or a path that names just one track's id or file.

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
        in_whole = find_rows(distinct[rows < 0], whole, source)
        rows[rows < 0] = pd.Index(tracks["id"]).get_indexer(whole["id"].iloc[in_whole])
        return rows[codes]
    if (rows < 0).any():
        rows[rows < 0] = _rows_by_path(distinct[rows < 0], tracks, source)
    if (rows < 0).any():
        raise InputError(f"{source}: the tracks lack {some(distinct[rows < 0])}")
    return rows.take(codes)


def with_rows(pairs: PairTable, tracks: pd.DataFrame, whole: pd.DataFrame) -> PairTable:
    """The pairs with rows for ids, less those of tracks that only the ``whole`` has."""
    queries = find_rows(pairs.cells["query"], tracks, pairs.source, among=is_query(tracks), whole=whole)
    candidates = find_rows(pairs.cells["candidate"], tracks, pairs.source, among=is_candidate(tracks), whole=whole)
    cells, kept = pairs.cells.assign(query=queries, candidate=candidates), (queries >= 0) & (candidates >= 0)
    return pairs.with_cells(cells if kept.all() else cells[kept])


def _rows_by_path(names: pd.Index, tracks: pd.DataFrame, source: str) -> list[int]:
    """A name must be the whole end of a track's path, or end in all that tells that path from the others'."""
    ends, wholes = defaultdict(set), defaultdict(set)
    for column in tracks.columns.intersection(["id", "youtube_id", *FILES]):
        paths = {row: path.replace("\\", "/") for row, path in enumerate(tracks[column]) if isinstance(path, str)}
        shared = _shared_folder(list(paths.values())) if column in FILES and paths else 0
        for row, path in paths.items():
            for tail in _tails(path):
                ends[tail].add(row)
            for form in _tails(path[shared:])[:2]:
                wholes[form].add(row)
    rows: list[int] = []
    taken: dict[int, str] = {}
    for name in names:
        tails = _tails(name)
        found = [*(ends.get(form) for form in tails[:2]), *(wholes.get(tail) for tail in tails)]
        matches = next(filter(None, found), set())
        rows.append(row := min(matches) if len(matches) == 1 else -1)
        other = taken.setdefault(row, name)
        if row >= 0 and not (_tails(other)[1] in tails or tails[1] in _tails(other)):
            raise InputError(f"{source}: {other!r} and {name!r} would both be the track {tracks['id'].iloc[row]!r}")
    return rows


def _shared_folder(paths: list[str]) -> int:
    """Its length."""
    first, last = min(paths), max(paths)
    return max(
        (end + 1 for end, sign in enumerate(first) if sign == "/" and last.startswith(first[: end + 1])), default=0
    )


def _tails(name: str) -> list[str]:
    """A path's ever shorter tails, each with and without its file ending."""
    parts = composed(name).replace("\\", "/").removeprefix("./").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    suffix = PurePosixPath(parts[-1]).suffix
    return [form for tail in tails for form in (tail, tail.removesuffix(suffix if suffix[1:2].isalpha() else ""))]


def blind_order(tracks: pd.DataFrame) -> np.ndarray:
    """A shuffle decided by content, so that neither ties nor samples follow the labels or the row order."""
    return np.lexsort((tracks["id"].map(digest).to_numpy(str), _order_keys(tracks).to_numpy(str)))


def _order_keys(tracks: pd.DataFrame) -> pd.Series:
    keys = tracks[ORDER].to_numpy(object, copy=True) if ORDER in tracks else np.full(len(tracks), None)
    for column in (name for name in CONTENT if name in tracks):
        unset = pd.isna(keys) & tracks[column].notna().to_numpy()
        keys[unset] = list(map(glance if column in FILES else digest, tracks[column][unset]))
    return pd.Series(keys, tracks.index, "str").fillna("")


def glance(source: str | np.ndarray) -> str:
    """A hash of a little of a file, which is enough to shuffle by."""
    if isinstance(source, np.ndarray):
        return digest(source)
    with contextlib.suppress(OSError), Path(source).open("rb") as file:
        size = file.seek(0, 2)
        file.seek(size // 2)
        return digest((size, file.read(1024)))
    return "unreadable"  # sorts after every hash


def identified(tracks: pd.DataFrame, store: Cache) -> pd.DataFrame:
    """With what an index knows tracks by once their files are gone: hashes of those, and of all their cells."""

    def content(source: Any) -> str | None:
        with contextlib.suppress(OSError):  # extraction names a missing file
            return store.content_digest(source)
        return None

    def fingerprint(row: dict[str, Any]) -> str:
        cells = {name: str(cell) for name, cell in row.items() if name not in FILES and not name.startswith("@")}
        for column in (name for name in FILES if name in row or digest_column(name) in row):
            cells[column] = row.get(digest_column(column), "") + (
                own if isinstance(own := row.get(column), str) else ""
            )
        return digest(sorted(cells.items()))

    for column in tracks.columns.intersection(FILES):
        known = tracks.get(digest_column(column), [None] * len(tracks))
        sources = zip(known, tracks[column], tracks[column].notna(), strict=True)
        digests = [
            own if isinstance(own, str) else content(source) if is_there else None for own, source, is_there in sources
        ]
        tracks = tracks.assign(**{digest_column(column): pd.array(digests, "str")})
    rows = filled_cells(tracks.drop(columns=["role", "dataset"], errors="ignore"))
    return tracks.assign(**{ORDER: _order_keys(tracks), FINGERPRINT: pd.array(list(map(fingerprint, rows)), "str")})


def with_sources(tracks: pd.DataFrame) -> pd.DataFrame:
    """An index keeps no array that was given for a file. Here its hash stands in, so that the cell is filled."""
    hashed = [column for column in FILES if digest_column(column) in tracks]
    return tracks.assign(
        **{c: tracks.get(c, tracks[digest_column(c)]).astype(object).fillna(tracks[digest_column(c)]) for c in hashed}
    )


def filled_cells(tracks: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row's cells by column, less the empty ones."""
    rows = zip(tracks.to_numpy(object), tracks.notna().to_numpy(), strict=True)
    names = tracks.columns.to_numpy(object)
    return [dict(zip(names[filled], cells[filled], strict=True)) for cells, filled in rows]
