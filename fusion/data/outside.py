"""Recognising what another system wrote, and making a ``System`` of it."""

import logging
import re
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd

from coverfuse.data.direction import sign_by_name
from coverfuse.data.systems import DenseSystem, Embeddings, Grid, Lists, System
from coverfuse.errors import InputError, some
from coverfuse.features.segment_match import Comparison
from coverfuse.io import matrices
from coverfuse.io.embeddings import EmbeddingFiles, checked_embeddings, read_embedding_folder
from coverfuse.io.matrices import Matrices
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import PAIR_ALIASES, split_column
from coverfuse.io.tables import Columns, Source, as_path

_PLAIN = ("score", "rank", "distance", "similarity")  # columns whose names say nothing of the system
_ACOSS = ("main", "qmax", "dmax")  # its keys in HDF5, which hold similarities
log = logging.getLogger(__name__)


def read_system(name: str, source: Source, columns: Columns | None, ids: pd.Series | None) -> System:
    """The system in a file, a folder or an object. A matrix that brings no ids is in the order of ``ids``."""
    if not re.fullmatch(r"[\w-]+", name):
        raise InputError(f"{name!r} cannot name a system: use letters, digits, - and _")
    if dense := read_dense(name, source, ids):
        return dense[0]
    pairs = read_pairs(source, columns)
    if not (scores := pairs.ranking_columns()):
        raise InputError(f"{pairs.source}: no score or rank column; name one with --column score=NAME")
    return Lists(name, pairs, {"score" if len(scores) == 1 else _word(column): column for column in scores})


def read_dense(name: str, source: Source, ids: pd.Series | None, *, apart: bool = False) -> list[DenseSystem]:
    """The matrix or the embeddings, which score any pair; none if the source is a list of pairs.

    Several matrices are one system's features, unless they are to be ``apart``.
    """
    if _holds_embeddings(source) and isinstance(source, Mapping):
        return [Embeddings(name, "the embeddings", checked_embeddings(source, "the embeddings"))]
    if not isinstance(source, pd.DataFrame) and hasattr(source, "__array__"):
        values = np.asarray(source)
        return _from_arrays(name, "the array", {name: values}, _in_order(values, ids, "the array", "a dict"), apart)
    if not (path := as_path(source)):
        return []
    if path.is_dir():
        return [Embeddings(name, str(path), read_embedding_folder(path))]
    if matrices.is_mirex(path):
        return [Grid(name, str(path), matrices.read_mirex(path))]
    if path.suffix.lower() not in matrices.ARRAY_ENDINGS:
        return []
    arrays, names = matrices.read_arrays(path)
    if _has_a_key_for_each_track(arrays):
        return [Embeddings(name, str(path), checked_embeddings(arrays, str(path)))]
    tables = {
        key: array for key, array in arrays.items() if array.ndim >= 2 and (key == "main" or "main" not in arrays)
    }
    if not tables or (len(tables) > 1 and not _are_square(tables)):
        raise InputError(
            f"{path}: expected one array, square matrices or a key for each track, not {some(arrays) or 'none'}"
        )
    first = next(iter(tables.values()))
    names = names or _in_order(first, ids, str(path), f"{path.stem}.ids.txt, one a line")
    if len(names) != len(first):
        raise InputError(f"{path}: {len(first)} rows, but {len(names)} ids")
    is_acoss = path.suffix.lower() != ".npz" and not sign_by_name(path.stem)
    hints = [f"{key} similarity" if key in _ACOSS and is_acoss else f"{key} {path.stem}" for key in tables]
    hints = [key if sign_by_name(key) else hint for key, hint in zip(tables, hints, strict=True)]
    return _from_arrays(name, str(path), dict(zip(hints, tables.values(), strict=True)), names, apart)


def choose_comparisons(systems: Sequence[System], asked: Sequence[str], learnt: Mapping[str, list[str]]) -> None:
    """How embeddings are compared: as the user ``asked``, as a ranker ``learnt`` them, or else as their authors do."""
    embedded = {system.name: system for system in systems if isinstance(system, Embeddings)}
    ways = [text.rpartition("=")[::2] for text in asked]
    if unknown := [name or way for name, way in ways if name not in embedded and (name or not embedded)]:
        raise InputError(f"--compare-by names {some(unknown)}, but the embeddings are {some(embedded) or 'none'}")
    for name, system in embedded.items():
        chosen = [system.comparisons[0].changed(way) for owner, way in ways if owner in ("", name)]
        trained = list(map(Comparison().changed, learnt.get(name, [])))
        if chosen and trained and set(chosen) != set(trained):
            raise InputError(f"the ranker compares {name} by {', '.join(learnt[name])}: leave out --compare-by")
        system.compare_by(chosen or trained or system.comparisons)
        log.info("%s: embeddings are compared by %s", system.source, "; ".join(system.describe()))


def systems_in(pairs: PairTable) -> list[System]:
    """A candidate list's own systems: one for each score column, or for each ``modality.`` prefix."""
    systems: dict[str, dict[str, str]] = {}
    for column in pairs.ranking_columns():
        prefix, feature = split_column(column)
        name = "candidates" if column in _PLAIN and len(pairs.scores) < 2 else _word(prefix)
        systems.setdefault(name, {})[_word(feature or "score")] = column
    return [Lists(name, pairs, features) for name, features in systems.items()]


def _holds_embeddings(source: Source) -> bool:
    """Whether it is a dict of arrays by id, and not of a table's columns."""
    if not isinstance(source, Mapping) or set(source) & {"query", *PAIR_ALIASES["query"]}:
        return False
    are_ids = any(isinstance(value, list) and value and isinstance(value[0], str) for value in source.values())
    are_arrays = all(isinstance(value, list) or hasattr(value, "__array__") for value in source.values())
    return bool(source) and are_arrays and not are_ids


def _in_order(values: Source, ids: pd.Series | None, source: str, place_for_ids: str) -> list[str]:
    rows = np.shape(values)[0] if np.ndim(values) else 0  # type: ignore[arg-type]
    if ids is None or len(ids) != rows:
        raise InputError(f"{source}: its {rows} rows need ids: give as many tracks, or name them in {place_for_ids}")
    log.info("%s has no ids, so its rows are taken in the order of the tracks", source)
    return ids.tolist()


def _has_a_key_for_each_track(arrays: dict[str, np.ndarray]) -> bool:
    shapes = {(array.ndim, array.shape[-1:]) for array in arrays.values()}
    return len(arrays) > 1 and len(shapes) == 1 and not _are_square(arrays)


def _are_square(arrays: dict[str, np.ndarray]) -> bool:
    size = next(iter(arrays.values())).shape[:1]
    return all(array.shape == 2 * size for array in arrays.values())


def _from_arrays(
    name: str, source: str, arrays: dict[str, np.ndarray], ids: list[str], apart: bool
) -> list[DenseSystem]:
    """``arrays`` are by their hint, whose first word names them."""
    if (repeated := pd.Index(ids).duplicated()).any():
        raise InputError(f"{source}: the id {ids[repeated.argmax()]!r} is there twice")
    hint, values = next(iter(arrays.items()))
    if len(arrays) > 1:
        keys = {hint: _word(hint.split()[0]) for hint in arrays}
        if apart:
            return [Grid(keys[hint], source, Matrices({hint: own}, ids, ids)) for hint, own in arrays.items()]
        return [Grid(name, source, Matrices(arrays, ids, ids), list(keys.values()))]
    if values.dtype.kind in "fiu" and _are_square(arrays) and "emb" not in hint.lower():
        return [Grid(name, source, Matrices(arrays, ids, ids))]
    if values.dtype.kind not in "fiu" or values.ndim not in (2, 3) or not np.isfinite(values).all():
        raise InputError(f"{source}: embeddings are finite numbers of shape (tracks, dim) or (tracks, segments, dim)")
    tracks = {track: np.atleast_2d(row) for track, row in zip(ids, values, strict=True)}
    return [Embeddings(name, source, EmbeddingFiles(tracks))]


def _word(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)
