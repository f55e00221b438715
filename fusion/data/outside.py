"""Recognising what another system wrote, and making a ``System`` of it."""

import logging
import re
from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.data.systems import Embeddings, Grid, Lists, System
from coverfuse.errors import InputError
from coverfuse.io import matrices
from coverfuse.io.embeddings import checked_embeddings, read_embedding_folder
from coverfuse.io.pairs import Columns, PairTable, read_pairs
from coverfuse.io.schema import PAIR_ALIASES, split_column
from coverfuse.io.tables import Source, as_path

_PLAIN = ("score", "rank", "distance", "similarity")  # columns whose names say nothing of the system
log = logging.getLogger(__name__)


def read_system(name: str, source: Source, columns: Columns | None, ids: pd.Series | None) -> System:
    """The system in a file, a folder or an object. A matrix that brings no ids is in the order of ``ids``."""
    if not re.fullmatch(r"[\w-]+", name):
        raise InputError(f"{name!r} cannot name a system: use letters, digits, - and _")
    if dense := read_dense(name, source, ids):
        return dense
    pairs = read_pairs(source, columns)
    if not (scores := pairs.ranking_columns()):
        raise InputError(f"{pairs.source}: no score or rank column; name one with --column score=NAME")
    return Lists(name, pairs, {"score" if len(scores) == 1 else _word(column): column for column in scores})


def read_dense(name: str, source: Source, ids: pd.Series | None) -> System | None:
    """A matrix or embeddings, which score any pair; None if the source is a list of pairs."""
    if _holds_embeddings(source) and isinstance(source, Mapping):
        return Embeddings(name, "the embeddings", checked_embeddings(source))
    if not isinstance(source, pd.DataFrame) and hasattr(source, "__array__"):
        return _from_array(name, "the array", np.asarray(source), name, _in_order(source, ids, "the array", "a dict"))
    if not (path := as_path(source)):
        return None
    if path.is_dir():
        return Embeddings(name, str(path), read_embedding_folder(path))
    if matrices.is_mirex(path):
        return Grid(name, str(path), matrices.read_mirex(path))
    if path.suffix.lower() not in matrices.ARRAY_ENDINGS:
        return None
    values, key, names = matrices.read_array(path)
    names = names or _in_order(values, ids, str(path), f"{path.stem}.ids.txt, one a line")
    return _from_array(name, str(path), values, "similarity" if key == "main" else f"{key} {path.stem}", names)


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
    return bool(source) and all(isinstance(value, list) or hasattr(value, "__array__") for value in source.values())


def _in_order(values: Source, ids: pd.Series | None, source: str, place_for_ids: str) -> list[str]:
    rows = np.shape(values)[0] if np.ndim(values) else 0  # type: ignore[arg-type]
    if ids is None or len(ids) != rows:
        raise InputError(f"{source}: its {rows} rows need ids: give as many tracks, or name them in {place_for_ids}")
    log.info("%s has no ids, so its rows are taken in the order of the tracks", source)
    return ids.tolist()


def _from_array(name: str, source: str, values: np.ndarray, hint: str, ids: list[str]) -> System:
    if (repeated := pd.Index(ids).duplicated()).any():
        raise InputError(f"{source}: the id {ids[repeated.argmax()]!r} is there twice")
    if values.dtype.kind in "fiu" and values.shape == (len(ids), len(ids)) and "emb" not in hint.lower():
        return Grid(name, source, matrices.Matrix(values, ids, ids, hint))
    if values.dtype.kind not in "fiu" or values.ndim not in (2, 3) or not np.isfinite(values).all():
        raise InputError(f"{source}: embeddings are finite numbers of shape (tracks, dim) or (tracks, segments, dim)")
    return Embeddings(name, source, {track: np.atleast_2d(row) for track, row in zip(ids, values, strict=True)})


def _word(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)
