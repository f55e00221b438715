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
    """Return the row of each name, which is a track's id, or a path that names just one track's id or file.

    Where a query and a candidate share an id, the rows ``among`` win. If ``tracks`` are a subset of
    ``whole``, a name that only the whole has gets -1.
    """
    if isinstance(names.dtype, pd.CategoricalDtype):
        codes, distinct = names.array.codes, names.array.categories
    else:
        codes, distinct = pd.factorize(names)
    order = np.arange(len(tracks)) if among is None else np.argsort(~among, kind="stable")
    ids = tracks["id"].iloc[order]
    places = pd.Index(ids.drop_duplicates()).get_indexer(distinct)
    rows = np.where(places >= 0, order[~ids.duplicated()][places], -1)
    unknown = rows < 0
    if unknown.any() and whole is not None and len(whole) != len(tracks):
        in_whole = find_rows(distinct[unknown], whole, source)
        rows[unknown] = pd.Index(tracks["id"]).get_indexer(whole["id"].iloc[in_whole])
        return rows[codes]
    if unknown.any():
        rows[unknown] = _rows_by_path(distinct[unknown], tracks, source)
    if (rows < 0).any():
        raise InputError(f"{source}: the tracks lack {some(distinct[rows < 0])}")
    return rows.take(codes)


def with_rows(pairs: PairTable, tracks: pd.DataFrame, whole: pd.DataFrame) -> PairTable:
    """Return the pairs with rows for ids, less those of tracks that only the ``whole`` has."""
    queries = find_rows(pairs.cells["query"], tracks, pairs.source, among=is_query(tracks), whole=whole)
    candidates = find_rows(pairs.cells["candidate"], tracks, pairs.source, among=is_candidate(tracks), whole=whole)
    cells = pairs.cells.assign(query=queries, candidate=candidates)
    kept = (queries >= 0) & (candidates >= 0)
    return pairs.with_cells(cells if kept.all() else cells[kept])


def _rows_by_path(names: pd.Index, tracks: pd.DataFrame, source: str) -> list[int]:
    """Return the row that each name stands for as a path, or -1.

    A name must be the whole end of a track's path, or end in all that tells that path from the others'.
    """
    by_tail = defaultdict(set)
    by_relative_path = defaultdict(set)  # within the folder that all the tracks share
    for column in tracks.columns.intersection(["id", "youtube_id", *FILES]):
        paths = {row: path.replace("\\", "/") for row, path in enumerate(tracks[column]) if isinstance(path, str)}
        shared = _shared_folder_length(list(paths.values())) if column in FILES and paths else 0
        for row, path in paths.items():
            for tail in _tails(path):
                by_tail[tail].add(row)
            for form in _tails(path[shared:])[:2]:
                by_relative_path[form].add(row)
    rows: list[int] = []
    taken: dict[int, str] = {}
    for name in names:
        tails = _tails(name)
        attempts = [*map(by_tail.get, tails[:2]), *map(by_relative_path.get, tails)]
        matches = next(filter(None, attempts), set())
        row = min(matches) if len(matches) == 1 else -1
        rows.append(row)
        other = taken.setdefault(row, name)
        if row >= 0 and not (_tails(other)[1] in tails or tails[1] in _tails(other)):
            raise InputError(f"{source}: {other!r} and {name!r} would both be the track {tracks['id'].iloc[row]!r}")
    return rows


def _shared_folder_length(paths: list[str]) -> int:
    """Return the number of characters in the folder that all these paths start with."""
    first, last = min(paths), max(paths)
    return max(
        (end + 1 for end, sign in enumerate(first) if sign == "/" and last.startswith(first[: end + 1])), default=0
    )


def _tails(name: str) -> list[str]:
    """Return a path's ever shorter tails, each with and without its file ending."""
    parts = composed(name).replace("\\", "/").removeprefix("./").split("/")
    tails = ["/".join(parts[start:]) for start in range(len(parts))]
    suffix = PurePosixPath(parts[-1]).suffix
    return [form for tail in tails for form in (tail, tail.removesuffix(suffix if suffix[1:2].isalpha() else ""))]


def blind_order(tracks: pd.DataFrame) -> np.ndarray:
    """Return a shuffle that content decides, so that neither ties nor samples follow the labels or the row order."""
    return np.lexsort((tracks["id"].map(digest).to_numpy(str), _order_keys(tracks).to_numpy(str)))


def _order_keys(tracks: pd.DataFrame) -> pd.Series:
    keys = tracks[ORDER].to_numpy(object, copy=True) if ORDER in tracks else np.full(len(tracks), None)
    for column in (name for name in CONTENT if name in tracks):
        unset = pd.isna(keys) & tracks[column].notna().to_numpy()
        keys[unset] = list(map(glance if column in FILES else digest, tracks[column][unset]))
    return pd.Series(keys, tracks.index, "str").fillna("")


def glance(source: str | np.ndarray) -> str:
    """Return a hash of a file's size and of its middle kilobyte, which is enough to shuffle by."""
    if isinstance(source, np.ndarray):
        return digest(source)
    with contextlib.suppress(OSError), Path(source).open("rb") as file:
        size = file.seek(0, 2)
        file.seek(size // 2)
        return digest((size, file.read(1024)))
    return "unreadable"  # sorts after every hash


def identified(tracks: pd.DataFrame, store: Cache) -> pd.DataFrame:
    """Add the columns that an index knows tracks by once their files are gone.

    They are a digest of each file, a key to shuffle by, and a fingerprint of all cells. A digest that is there stays.
    """
    for column in tracks.columns.intersection(FILES):
        digests = list(tracks.get(digest_column(column), [None] * len(tracks)))
        for row, (source, is_filled) in enumerate(zip(tracks[column], tracks[column].notna(), strict=True)):
            if is_filled and not isinstance(digests[row], str):
                digests[row] = digest_if_readable(source, store)
        tracks = tracks.assign(**{digest_column(column): pd.array(digests, "str")})
    rows = filled_cells(tracks.drop(columns=["role", "dataset"], errors="ignore"))
    fingerprints = pd.array(list(map(_fingerprint, rows)), "str")
    return tracks.assign(**{ORDER: _order_keys(tracks), FINGERPRINT: fingerprints})


def digest_if_readable(source: Any, store: Cache) -> str | None:
    """Return the digest of a file, or of an array in its place; None if the file cannot be read."""
    try:
        return store.content_digest(source)
    except OSError:
        return None


def _fingerprint(track: dict[str, Any]) -> str:
    cells = {name: str(cell) for name, cell in track.items() if name not in FILES and not name.startswith("@")}
    for column in FILES:
        if column in track or digest_column(column) in track:
            path = track[column] if isinstance(track.get(column), str) else ""
            cells[column] = track.get(digest_column(column), "") + path
    return digest(sorted(cells.items()))


def with_sources(tracks: pd.DataFrame) -> pd.DataFrame:
    """Fill the empty cells of file columns with their digests, where there are any.

    An index keeps no array that was given in place of a file, but modalities must still see that there was one.
    """
    for column in FILES:
        if digest_column(column) in tracks:
            digests = tracks[digest_column(column)]
            tracks = tracks.assign(**{column: tracks.get(column, digests).astype(object).fillna(digests)})
    return tracks


def filled_cells(tracks: pd.DataFrame) -> list[dict[str, Any]]:
    """Return each row's cells by column, without the empty ones."""
    rows = zip(tracks.to_numpy(object), tracks.notna().to_numpy(), strict=True)
    names = tracks.columns.to_numpy(object)
    return [dict(zip(names[filled], cells[filled], strict=True)) for cells, filled in rows]
