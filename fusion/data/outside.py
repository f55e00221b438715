"""Recognising what another system wrote, and making a ``System`` of it.

A "hint" is a name from a column, a key or a file, which may say whether a score is a distance or a similarity.
"""

import logging
import re
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.data.direction import sign_by_name
from coverfuse.data.systems import DenseSystem, Embeddings, Lists, MatrixSystem, System
from coverfuse.errors import InputError, some
from coverfuse.features.segment_match import Comparison
from coverfuse.io import matrices
from coverfuse.io.embeddings import EmbeddingFiles, checked_embeddings, read_embedding_folder
from coverfuse.io.matrices import Matrices
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import PAIR_ALIASES, split_column
from coverfuse.io.tables import Columns, Source, as_path

_GENERIC_COLUMNS = ("score", "rank", "distance", "similarity")  # names that say nothing of the system
_ACOSS_KEYS = ("main", "qmax", "dmax")  # under which the acoss toolkit saves its matrices, which hold similarities

log = logging.getLogger(__name__)


def read_system(name: str, source: Source, columns: Columns | None, ids: pd.Series | None) -> System:
    """Read the system in a file, a folder or an object. A matrix that brings no ids is in the order of ``ids``."""
    if not re.fullmatch(r"[\w-]+", name):
        raise InputError(f"{name!r} cannot name a system: use letters, digits, - and _")
    dense_systems = read_dense(name, source, ids)
    if dense_systems:
        return dense_systems[0]

    pairs = read_pairs(source, columns)
    score_columns = pairs.ranking_columns()
    if not score_columns:
        raise InputError(f"{pairs.source}: no score or rank column; name one with --column score=NAME")
    if len(score_columns) == 1:
        return Lists(name, pairs, {"score": score_columns[0]})
    return Lists(name, pairs, {_safe_name(column): column for column in score_columns})


def read_dense(
    name: str, source: Source, ids: pd.Series | None, *, as_separate_systems: bool = False
) -> list[DenseSystem]:
    """Read matrices or embeddings, which can score any pair. Return an empty list if the source is a list of pairs.

    Several matrices in one file are the features of one system, unless they are wanted ``as_separate_systems``.
    """
    if isinstance(source, Mapping) and _holds_embeddings(source):
        return [Embeddings(name, "the embeddings", checked_embeddings(source, "the embeddings"))]
    if not isinstance(source, pd.DataFrame) and hasattr(source, "__array__"):
        array = np.asarray(source)
        row_ids = _ids_from_tracks(array, ids, "the array", "a dict")
        return _systems_from_arrays(name, "the array", {name: array}, row_ids, as_separate_systems)

    path = as_path(source)
    if not path:
        return []
    if path.is_dir():
        return [Embeddings(name, str(path), read_embedding_folder(path))]
    if matrices.is_mirex(path):
        return [MatrixSystem(name, str(path), matrices.read_mirex(path))]
    if path.suffix.lower() in matrices.ARRAY_ENDINGS:
        return _read_array_file(name, path, ids, as_separate_systems)
    return []


def choose_comparisons(
    systems: Sequence[System], compare_by: Sequence[str], ranker_comparisons: Mapping[str, list[str]]
) -> None:
    """Set how each system's embeddings are compared: as the user says, else as a ranker learnt, else as its authors do.

    Each item of ``compare_by`` is ``[NAME=]METRIC:REDUCTION``, and one without a name applies to every system.
    ``ranker_comparisons`` are those that a ranker was trained with, by system.
    """
    embeddings = {system.name: system for system in systems if isinstance(system, Embeddings)}
    requests = []
    unknown = []
    for option in compare_by:
        target, _, comparison = option.rpartition("=")
        requests.append((target, comparison))
        has_system = target in embeddings if target else bool(embeddings)
        if not has_system:
            unknown.append(target or comparison)
    if unknown:
        raise InputError(f"--compare-by names {some(unknown)}, but the embeddings are {some(embeddings) or 'none'}")

    for name, system in embeddings.items():
        default = system.comparisons[0]
        requested = [default.changed(comparison) for target, comparison in requests if target in ("", name)]
        trained = [Comparison().changed(comparison) for comparison in ranker_comparisons.get(name, [])]
        if requested and trained and set(requested) != set(trained):
            raise InputError(
                f"the ranker compares {name} by {', '.join(ranker_comparisons[name])}: leave out --compare-by"
            )
        system.compare_by(requested or trained or system.comparisons)
        log.info("%s: embeddings are compared by %s", system.source, "; ".join(system.describe()))


def systems_in(pairs: PairTable) -> list[System]:
    """Make systems of a candidate list's scores: one for each score column, or for each ``modality.`` prefix."""
    columns_by_system: dict[str, dict[str, str]] = {}
    for column in pairs.ranking_columns():
        prefix, feature = split_column(column)
        is_unnamed = column in _GENERIC_COLUMNS and len(pairs.scores) < 2
        name = "candidates" if is_unnamed else _safe_name(prefix)
        column_by_feature = columns_by_system.setdefault(name, {})
        column_by_feature[_safe_name(feature or "score")] = column
    return [Lists(name, pairs, column_by_feature) for name, column_by_feature in columns_by_system.items()]


def _holds_embeddings(source: Mapping) -> bool:
    """Check whether a dict holds arrays by id, and neither a table's columns nor lists of candidates."""
    has_query_column = set(source) & {"query", *PAIR_ALIASES["query"]}
    if not source or has_query_column:
        return False
    has_id_lists = any(isinstance(value, list) and value and isinstance(value[0], str) for value in source.values())
    has_only_arrays = all(isinstance(value, list) or hasattr(value, "__array__") for value in source.values())
    return has_only_arrays and not has_id_lists


def _read_array_file(name: str, path: Path, ids: pd.Series | None, as_separate_systems: bool) -> list[DenseSystem]:
    """Read a .npy, .npz or HDF5 file of score matrices, of one array of embeddings, or of an array for each track."""
    arrays, row_ids = matrices.read_arrays(path)
    if _has_a_key_for_each_track(arrays):
        return [Embeddings(name, str(path), checked_embeddings(arrays, str(path)))]

    keys = ["main"] if "main" in arrays else list(arrays)
    usable = {key: arrays[key] for key in keys if arrays[key].ndim >= 2}
    if not usable or (len(usable) > 1 and not _are_square(usable)):
        raise InputError(
            f"{path}: expected one array, square matrices or a key for each track, not {some(arrays) or 'none'}"
        )
    first_array = next(iter(usable.values()))
    if not row_ids:
        row_ids = _ids_from_tracks(first_array, ids, str(path), f"{path.stem}.ids.txt, one a line")
    if len(row_ids) != len(first_array):
        raise InputError(f"{path}: {len(first_array)} rows, but {len(row_ids)} ids")
    arrays_by_hint = {_hint_for_key(key, path): array for key, array in usable.items()}
    return _systems_from_arrays(name, str(path), arrays_by_hint, row_ids, as_separate_systems)


def _hint_for_key(key: str, path: Path) -> str:
    """Make an array's hint: its key, followed by the file's name or by acoss's convention if the key tells no sign."""
    if sign_by_name(key):
        return key
    is_from_acoss = key in _ACOSS_KEYS and path.suffix.lower() != ".npz"  # it writes HDF5
    if is_from_acoss and not sign_by_name(path.stem):
        return f"{key} similarity"
    return f"{key} {path.stem}"


def _ids_from_tracks(array: np.ndarray, ids: pd.Series | None, source: str, place_for_ids: str) -> list[str]:
    """Take the tracks' ``ids`` for the rows of an array that has none. ``place_for_ids`` is advice for the error."""
    rows = len(array) if array.ndim else 0
    if ids is None or len(ids) != rows:
        raise InputError(f"{source}: its {rows} rows need ids: give as many tracks, or name them in {place_for_ids}")
    log.info("%s has no ids, so its rows are taken in the order of the tracks", source)
    return ids.tolist()


def _has_a_key_for_each_track(arrays: dict[str, np.ndarray]) -> bool:
    """Check whether these are embeddings by id: several arrays of one width, which are not all square matrices."""
    layouts = {(array.ndim, array.shape[-1:]) for array in arrays.values()}
    return len(arrays) > 1 and len(layouts) == 1 and not _are_square(arrays)


def _are_square(arrays: dict[str, np.ndarray]) -> bool:
    """Check whether all arrays are square matrices of one size."""
    first_axis = next(iter(arrays.values())).shape[:1]
    return all(array.shape == (*first_axis, *first_axis) for array in arrays.values())


def _systems_from_arrays(
    name: str, source: str, arrays: dict[str, np.ndarray], ids: list[str], as_separate_systems: bool
) -> list[DenseSystem]:
    """Make systems of score matrices, or of one array of embeddings, that have a row for each of the ``ids``.

    ``arrays`` are keyed by their hint. Where there are several, its first word names the feature or the system.
    """
    is_repeated = pd.Index(ids).duplicated()
    if is_repeated.any():
        raise InputError(f"{source}: the id {ids[is_repeated.argmax()]!r} is there twice")

    if len(arrays) > 1:
        names = {hint: _safe_name(hint.split()[0]) for hint in arrays}
        if as_separate_systems:
            return [MatrixSystem(names[hint], source, Matrices({hint: arrays[hint]}, ids, ids)) for hint in arrays]
        return [MatrixSystem(name, source, Matrices(arrays, ids, ids), list(names.values()))]

    hint, array = next(iter(arrays.items()))
    is_numeric = array.dtype.kind in "fiu"
    if is_numeric and _are_square(arrays) and "emb" not in hint.lower():  # embeddings may happen to be square
        return [MatrixSystem(name, source, Matrices(arrays, ids, ids))]
    if not is_numeric or array.ndim not in (2, 3) or not np.isfinite(array).all():
        raise InputError(f"{source}: embeddings are finite numbers of shape (tracks, dim) or (tracks, segments, dim)")
    tracks = {track: np.atleast_2d(row) for track, row in zip(ids, array, strict=True)}
    return [Embeddings(name, source, EmbeddingFiles(tracks))]


def _safe_name(name: str) -> str:
    """Replace with "_" whatever may not be in the name of a system or a feature."""
    return re.sub(r"[^\w-]+", "_", name)
