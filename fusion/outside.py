"""Other systems' scores as scorers: lists of pairs, square matrices and embeddings."""

import logging
import re
from abc import ABC, abstractmethod
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.base import Feature, Scorer
from coverfuse.io import matrices
from coverfuse.io.embeddings import read_embedding_folder
from coverfuse.io.pairs import Columns, read_pairs
from coverfuse.io.tables import Source

log = logging.getLogger(__name__)


class System(Scorer, ABC):
    """An outside system. It learns its tracks' rows from ``place``, and which way round it is from ``signs``."""

    symmetric = False

    def __init__(self, name: str, source: str, names: pd.Index, hints: dict[str, str]):
        self.name, self.source = name, source
        self.names = names  # what it calls the tracks
        self.hints = hints  # for each feature, a name that may say whether it is a distance
        self.features = tuple(Feature(feature) for feature in hints)
        self.signs = np.ones(len(hints), np.float32)

    @abstractmethod
    def place(self, rows: np.ndarray, size: int) -> None:
        """``names[i]`` is track ``rows[i]`` of ``size``, or takes no part if that is -1."""


class Lists(System):
    """Scores for some pairs only. A repeated pair keeps its best score."""

    def __init__(self, name: str, pairs: pd.DataFrame, features: dict[str, str]):
        codes, names = pd.factorize(pd.concat([pairs[side].astype("str") for side in ("query", "candidate")]))
        super().__init__(name, pairs.attrs["source"], names, features)
        self.pairs, self.codes = pairs, codes.reshape(2, -1)

    def place(self, rows: np.ndarray, size: int) -> None:
        queries, candidates = rows[self.codes]
        kept = (queries >= 0) & (candidates >= 0) & (queries != candidates)
        values = _finite(self.pairs[list(self.hints.values())].to_numpy(float)[kept])
        grouped = pd.DataFrame(values).groupby(queries[kept] * size + candidates[kept])
        highest = grouped.max()
        self.keys, self.extremes = highest.index, (grouped.min().to_numpy(), highest.to_numpy())
        self.listed = np.divmod(self.keys.to_numpy(), size)
        self.size, self.present = size, np.ones(size, bool)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        scores = np.full((len(queries), len(self.signs)), np.nan, np.float32)
        places = self.keys.get_indexer(queries * self.size + candidates)
        lowest, highest = (extreme[places[places >= 0]] for extreme in self.extremes)
        scores[places >= 0] = np.where(self.signs > 0, highest, -lowest)
        return scores


class Grid(System):
    """A matrix of scores, read only where it is asked."""

    def __init__(self, name: str, source: str, matrix: matrices.Matrix):
        super().__init__(name, source, pd.Index([*matrix.queries, *matrix.candidates]), {"score": matrix.hint})
        self.values = matrix.values
        some_rows = _finite(np.array(self.values[:: max(1, len(self.values) // 64)], float).reshape(-1, 1))
        spread = np.nanmax(some_rows) - np.nanmin(some_rows)
        self.bounds = np.nanmin(some_rows) - spread, np.nanmax(some_rows) + spread  # for the infinities

    def place(self, rows: np.ndarray, size: int) -> None:
        self.rows, self.columns = (_inverse(part, size) for part in np.split(rows, [len(self.values)]))
        self.present = (self.rows >= 0) | (self.columns >= 0)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        rows, columns = self.rows[queries], self.columns[candidates]
        return self._signed(self.values[rows, columns], (rows >= 0) & (columns >= 0))[:, None]

    def search(self, queries: np.ndarray) -> np.ndarray:
        rows = self.rows[queries]
        return self._signed(self.values[rows][:, self.columns], (rows >= 0)[:, None] & (self.columns >= 0))

    def _signed(self, values: np.ndarray, known: np.ndarray) -> np.ndarray:
        values = np.nan_to_num(values.astype(np.float32), nan=np.nan, neginf=self.bounds[0], posinf=self.bounds[1])
        return np.where(known, values * self.signs, np.nan)


class Embeddings(System):
    """(segments, dim) for each track, compared by MaxMean; with one segment each, that is the cosine."""

    def __init__(self, name: str, source: str, embeddings: dict[str, np.ndarray]):
        super().__init__(name, source, pd.Index(list(embeddings)), {"score": "similarity"})
        self.embeddings = list(embeddings.values())

    def place(self, rows: np.ndarray, size: int) -> None:
        from coverfuse.features.scorers import Cosine, MaxMean

        tracks = [self.embeddings[place] if place >= 0 else None for place in _inverse(rows, size)]
        if all(len(segments) == 1 for segments in self.embeddings):
            self.scorer: Scorer = Cosine(self.features[0], [None if t is None else t[0] for t in tracks])
        else:
            self.scorer = MaxMean(self.features[0], tracks)
        self.present = self.scorer.present

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.scorer.score(queries, candidates)

    def search(self, queries: np.ndarray) -> np.ndarray | None:
        return self.scorer.search(queries)


def read_system(name: str, source: Source, columns: Columns | None, ids: pd.Series | None) -> System:
    """The system in a file or folder. A matrix that brings no ids is in the order of ``ids``."""
    if not re.fullmatch(r"[\w-]+", name):
        raise InputError(f"{name!r} cannot name a system: use letters, digits, - and _")
    if (dense := read_dense(name, source, ids)) is not None:
        return dense
    pairs = read_pairs(source, columns)
    if not (scores := score_columns(pairs)):
        raise InputError(f"{pairs.attrs['source']}: no score or rank column; name one with --column score=NAME")
    return Lists(name, pairs, {"score" if len(scores) == 1 else _word(column): column for column in scores})


def read_dense(name: str, source: Source, ids: pd.Series | None) -> System | None:
    """A matrix or embeddings, which score any pair; None if the source is a list of pairs."""
    if isinstance(source, pd.DataFrame):
        return None
    path = Path(source)
    if path.is_dir():
        return Embeddings(name, str(path), read_embedding_folder(path))
    if matrices.is_mirex(path):
        return Grid(name, str(path), matrices.read_mirex(path))
    if path.suffix.lower() not in matrices.ARRAY_ENDINGS:
        return None
    values, key, names = matrices.read_array(path)
    if names is None:
        if ids is None or len(ids) != len(values):
            raise InputError(f"{path}: its {len(values)} rows need ids: list them, one a line, in {path.stem}.ids.txt")
        log.info("%s has no ids, so its rows are taken in the order of the tracks", path)
        names = ids.tolist()
    if pd.Index(names).has_duplicates:
        raise InputError(f"{path}: the id {pd.Index(names)[pd.Index(names).duplicated()][0]!r} is there twice")
    if values.shape == (len(names), len(names)) and "emb" not in f"{key} {path.stem}".lower():
        return Grid(
            name,
            str(path),
            matrices.Matrix(values, names, names, "similarity" if key == "main" else f"{key} {path.stem}"),
        )
    if values.ndim > 3 or not np.isfinite(values).all():
        raise InputError(f"{path}: embeddings are finite numbers of shape (tracks, dim) or (tracks, segments, dim)")
    return Embeddings(name, str(path), {name: np.atleast_2d(row) for name, row in zip(names, values, strict=True)})


def systems_in(pairs: pd.DataFrame) -> list[System]:
    """A candidate list's own systems: one for each score column, or for each ``modality.`` prefix."""
    systems: dict[str, dict[str, str]] = {}
    for column in score_columns(pairs):
        prefix, _, feature = column.partition(".")
        plain = column in ("score", "rank", "distance", "similarity") and len(pairs.attrs["scores"]) < 2
        systems.setdefault("candidates" if plain else _word(prefix), {})[_word(feature or "score")] = column
    return [Lists(name, pairs, features) for name, features in systems.items()]


def score_columns(pairs: pd.DataFrame) -> list[str]:
    """Those of a pair table; of a run of ours, its features; and with no score at all, the rank."""
    scores = list(pairs.attrs["scores"])
    features = [column for column in scores if "." in column]
    return (features if "score" in scores else []) or scores or (["rank"] if "rank" in pairs else [])


def _word(name: str) -> str:
    return re.sub(r"[^\w-]+", "_", name)


def _inverse(rows: np.ndarray, size: int) -> np.ndarray:
    places = np.full(size, -1)
    places[rows[rows >= 0]] = np.flatnonzero(rows >= 0)
    return places


def _finite(values: np.ndarray) -> np.ndarray:
    """An infinity, or the huge number that some systems write for one, goes just past its column's extremes."""
    huge = np.abs(values) > 1e30
    if not huge.any():
        return values
    usual = np.ma.masked_invalid(np.where(huge, np.nan, values))
    low, high = usual.min(0).filled(0), usual.max(0).filled(0)
    margin = np.where(high > low, (high - low) / 10, 1)
    return values.clip(low - margin, high + margin)
