"""Other systems' scores as scorers: lists of pairs, square matrices and embeddings."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.segment_match import Comparison, Side, match_all, match_pairs
from coverfuse.io.embeddings import EmbeddingFiles
from coverfuse.io.matrices import Matrices
from coverfuse.io.pairs import PairTable
from coverfuse.io.schema import SIDES, feature_column

_AUTHORS_WAYS: dict[str | None, Comparison] = {
    "CLEWS": Comparison("sqeuclidean", "pairs-10"),
    "CoverHunter": Comparison("cosine", "best"),
    "Fish": Comparison("cosine", "best"),
}
_BLOCK_CELLS = 2_000_000  # of scores at a time


class System(Scorer, ABC):
    """An outside system. It learns its tracks' rows from ``place``, and which way round it is from ``signs``."""

    symmetric = False

    def __init__(self, name: str, source: str, names: pd.Index, hints: dict[str, str]):
        self.name, self.source = name, source
        self.names = names  # what it calls the tracks
        self._declare(hints)

    def _declare(self, hints: dict[str, str]) -> None:
        self.hints = hints  # for each feature, a name that may say whether it is a distance
        self.features = tuple(Feature(feature) for feature in hints)
        self.signs = np.ones(len(hints), np.float32)

    def signs_by_column(self) -> dict[str, int]:
        """-1 for each feature that came as a distance, and else 1."""
        return {feature_column(self.name, name): int(sign) for name, sign in zip(self.hints, self.signs, strict=True)}

    def titles(self) -> list[str]:
        """What a report calls each of its rankings."""
        return [self.name] if len(self.hints) == 1 else list(self.signs_by_column())

    @abstractmethod
    def place(self, rows: np.ndarray, size: int) -> None:
        """``names[i]`` is track ``rows[i]`` of ``size``, or takes no part if that is -1."""

    @abstractmethod
    def exact(self, pairs: Pairs) -> np.ndarray:
        """(pairs, features), as precise as it wrote them."""

    @abstractmethod
    def ranking(self, queries: np.ndarray, offered: np.ndarray) -> Iterator[tuple[Pairs, np.ndarray]]:
        """All that it has for these queries among the tracks that are ``offered``, some whole lists at a time."""

    def order(self, pairs: Pairs) -> np.ndarray:
        """How it listed pairs of equal score."""
        return np.zeros(len(pairs))

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.exact(Pairs(queries, candidates)).astype(np.float32)


class Lists(System):
    """Scores for some pairs only. A repeated pair keeps its best score."""

    def __init__(self, name: str, table: PairTable, features: dict[str, str]):
        sides = [table.cells[side].array for side in SIDES]
        names = sides[0].categories.append(sides[1].categories).unique()
        super().__init__(name, table.source, names, features)
        self.table, self.codes = table, np.array([names.get_indexer(side.categories)[side.codes] for side in sides])

    def place(self, rows: np.ndarray, size: int) -> None:
        pairs, cells = Pairs(*rows[self.codes]), self.table.cells
        kept = (pairs.queries >= 0) & (pairs.candidates >= 0) & (pairs.queries != pairs.candidates)
        places = cells["rank"].rank(method="first", na_option="bottom") if "rank" in cells else np.arange(len(cells))
        values = np.c_[_finite(cells[list(self.hints.values())].to_numpy(float)), places]
        grouped = pd.DataFrame(values[kept]).groupby(pairs[kept].keys())
        lowest, highest = grouped.min(), grouped.max()
        self.keys, self.lowest, self.highest = highest.index, lowest.to_numpy(), highest.to_numpy()
        self.listed, self.present = Pairs.from_keys(self.keys.to_numpy()), np.ones(size, bool)

    def exact(self, pairs: Pairs) -> np.ndarray:
        scores, places = np.full((len(pairs), len(self.signs)), np.nan), self.keys.get_indexer(pairs.keys())
        found = places[places >= 0]
        scores[places >= 0] = np.where(self.signs > 0, self.highest[found, :-1], -self.lowest[found, :-1])
        return scores

    def ranking(self, queries: np.ndarray, offered: np.ndarray) -> Iterator[tuple[Pairs, np.ndarray]]:
        pairs = self.listed[np.isin(self.listed.queries, queries) & offered[self.listed.candidates]]
        yield pairs, self.exact(pairs)

    def order(self, pairs: Pairs) -> np.ndarray:
        return np.append(self.lowest[:, -1], np.inf)[self.keys.get_indexer(pairs.keys())]


class DenseSystem(System):
    """It scores any pair."""

    @abstractmethod
    def against_all(self, queries: np.ndarray) -> np.ndarray:
        """(queries, tracks, features)."""

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.against_all(queries)[..., 0]

    def ranking(self, queries: np.ndarray, offered: np.ndarray) -> Iterator[tuple[Pairs, np.ndarray]]:
        step = max(1, _BLOCK_CELLS // len(offered))
        for block in (queries[start : start + step] for start in range(0, len(queries), step)):
            scores = self.against_all(block)
            kept = offered & ~np.isnan(scores).all(2)
            kept[np.arange(len(block)), block] = False
            owners, candidates = kept.nonzero()
            yield Pairs(block[owners], candidates), scores[kept]


class Grid(DenseSystem):
    """Matrices of scores, read only where they are asked."""

    def __init__(self, name: str, source: str, found: Matrices, features: Sequence[str] = ("score",)):
        hints = dict(zip(features, found.values, strict=True))
        super().__init__(name, source, pd.Index([*found.queries, *found.candidates]), hints)
        self.matrices, self.bounds = list(found.values.values()), []  # where the infinities go
        for matrix in self.matrices:
            some_rows = _finite(np.array(matrix[:: max(1, len(matrix) // 64)], float).reshape(-1, 1))
            low, high = np.nanmin(some_rows), np.nanmax(some_rows)
            self.bounds.append((2 * low - high, 2 * high - low))

    def place(self, rows: np.ndarray, size: int) -> None:
        self.rows, self.columns = (_inverse(part, size) for part in np.split(rows, [len(self.matrices[0])]))
        self.present = (self.rows >= 0) | (self.columns >= 0)

    def exact(self, pairs: Pairs) -> np.ndarray:
        rows, columns = self.rows[pairs.queries], self.columns[pairs.candidates]
        return self._signed([matrix[rows, columns] for matrix in self.matrices], (rows >= 0) & (columns >= 0))

    def against_all(self, queries: np.ndarray) -> np.ndarray:
        rows = self.rows[queries]
        values = [matrix[rows][:, self.columns] for matrix in self.matrices]
        return self._signed(values, (rows >= 0)[:, None] & (self.columns >= 0))

    def _signed(self, values: list[np.ndarray], known: np.ndarray) -> np.ndarray:
        finite = [
            np.nan_to_num(own.astype(float), copy=False, nan=np.nan, neginf=low, posinf=high)
            for own, (low, high) in zip(values, self.bounds, strict=True)
        ]
        return np.where(known[..., None], np.stack(finite, -1) * self.signs, np.nan)


class Embeddings(DenseSystem):
    """(segments, dim) for each track, with a feature for each way of comparing them."""

    def __init__(self, name: str, source: str, files: EmbeddingFiles):
        super().__init__(name, source, pd.Index([*(files.queries or ()), *files.candidates]), {})
        self.files = files
        self.compare_by([_AUTHORS_WAYS.get(files.layout, Comparison())])

    def compare_by(self, comparisons: Sequence[Comparison]) -> None:
        self.comparisons = list(dict.fromkeys(comparisons))
        names = ["score"] if len(self.comparisons) == 1 else [str(c).replace(":", "_") for c in self.comparisons]
        self._declare(dict.fromkeys(names, "similarity"))

    def describe(self) -> list[str]:
        """Each comparison in a few words."""
        has_segments = any(len(segments) > 1 for segments in self.files.candidates.values())
        usual = _AUTHORS_WAYS.get(self.files.layout)
        return [
            (str(way) if has_segments else way.metric) + (f", as {self.files.layout} does" if way == usual else "")
            for way in self.comparisons
        ]

    def place(self, rows: np.ndarray, size: int) -> None:
        def side(tracks: dict[str, np.ndarray], own: np.ndarray) -> Side:
            arrays = [*tracks.values(), None]
            return Side([arrays[place] for place in _inverse(own, size)])

        asking = len(self.files.queries or ())
        self.candidates = side(self.files.candidates, rows[asking:])
        self.queries = side(self.files.queries, rows[:asking]) if self.files.queries else self.candidates
        self.present = self.queries.lengths + self.candidates.lengths > 0

    def exact(self, pairs: Pairs) -> np.ndarray:
        return match_pairs(self.queries, self.candidates, pairs.queries, pairs.candidates, self.comparisons)

    def against_all(self, queries: np.ndarray) -> np.ndarray:
        return match_all(self.queries, self.candidates, queries, self.comparisons)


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
