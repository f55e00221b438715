"""Other systems' scores as scorers: lists of pairs, square matrices and embeddings."""

from abc import ABC, abstractmethod

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Feature, Scorer
from coverfuse.io import matrices
from coverfuse.io.pairs import PairTable
from coverfuse.io.schema import SIDES, feature_column


class System(Scorer, ABC):
    """An outside system. It learns its tracks' rows from ``place``, and which way round it is from ``signs``."""

    symmetric = False

    def __init__(self, name: str, source: str, names: pd.Index, hints: dict[str, str]):
        self.name, self.source = name, source
        self.names = names  # what it calls the tracks
        self.hints = hints  # for each feature, a name that may say whether it is a distance
        self.features = tuple(Feature(feature) for feature in hints)
        self.signs = np.ones(len(hints), np.float32)

    def signs_by_column(self) -> dict[str, int]:
        """-1 for each feature that came as a distance, and else 1."""
        return {feature_column(self.name, name): int(sign) for name, sign in zip(self.hints, self.signs, strict=True)}

    @abstractmethod
    def place(self, rows: np.ndarray, size: int) -> None:
        """``names[i]`` is track ``rows[i]`` of ``size``, or takes no part if that is -1."""


class Lists(System):
    """Scores for some pairs only. A repeated pair keeps its best score."""

    def __init__(self, name: str, table: PairTable, features: dict[str, str]):
        codes, names = pd.factorize(pd.concat([table.cells[side].astype("str") for side in SIDES]))
        super().__init__(name, table.source, names, features)
        self.table, self.codes = table, codes.reshape(2, -1)

    def place(self, rows: np.ndarray, size: int) -> None:
        pairs = Pairs(*rows[self.codes])
        kept = (pairs.queries >= 0) & (pairs.candidates >= 0) & (pairs.queries != pairs.candidates)
        values = self.table.cells[list(self.hints.values())].to_numpy(float)
        grouped = pd.DataFrame(_finite(values[kept])).groupby(pairs[kept].keys())
        lowest, highest = grouped.min(), grouped.max()
        self.keys, self.extremes = highest.index, (lowest.to_numpy(), highest.to_numpy())
        self.listed, self.present = Pairs.from_keys(self.keys.to_numpy()), np.ones(size, bool)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        scores = np.full((len(queries), len(self.signs)), np.nan, np.float32)
        places = self.keys.get_indexer(Pairs(queries, candidates).keys())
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
