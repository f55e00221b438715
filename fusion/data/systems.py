"""Scorers that serve other systems' output: lists of pairs, score matrices and embeddings."""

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

# How the authors of each system that we recognise compare its embeddings.
_AUTHORS_COMPARISONS: dict[str | None, Comparison] = {
    "CLEWS": Comparison("sqeuclidean", "pairs-10"),
    "CoverHunter": Comparison("cosine", "best"),
    "Fish": Comparison("cosine", "best"),
}
_BLOCK_PAIRS = 2_000_000  # about how many pairs a dense system ranks at a time
_RANGE_SAMPLE_ROWS = 64  # about how many rows of a matrix are read to estimate the range of its scores
_HUGE_SCORE = 1e30  # some systems write a number beyond this in place of an infinity


class System(Scorer, ABC):
    """Another system's scores.

    Before it can score, ``place`` must tell it the rows of its tracks, and ``signs`` must say which of its features
    are distances.
    """

    symmetric = False

    def __init__(self, name: str, source: str, names: pd.Index, hints: dict[str, str]):
        self.name = name
        self.source = source  # what messages call its file
        self.names = names  # what it calls the tracks
        self._set_features(hints)

    def _set_features(self, hints: dict[str, str]) -> None:
        self.hints = hints  # for each feature, a name that may say whether it is a distance
        self.features = tuple(Feature(feature) for feature in hints)
        self.signs = np.ones(len(hints), np.float32)  # for each feature, -1 if it came as a distance, and else 1

    def signs_by_column(self) -> dict[str, int]:
        """Return the ``signs`` by each feature's column."""
        return {feature_column(self.name, name): int(sign) for name, sign in zip(self.hints, self.signs, strict=True)}

    def titles(self) -> list[str]:
        """List what a report calls the ranking by each feature."""
        return [self.name] if len(self.hints) == 1 else list(self.signs_by_column())

    @abstractmethod
    def place(self, rows: np.ndarray, size: int) -> None:
        """Match its tracks to a table of ``size`` rows: ``names[i]`` is at ``rows[i]``, or is absent if that is -1."""

    @abstractmethod
    def exact(self, pairs: Pairs) -> np.ndarray:
        """Score pairs as similarities of shape (pairs, features), as precise as they were written. NaN is no score."""

    @abstractmethod
    def ranking(self, queries: np.ndarray, is_candidate: np.ndarray) -> Iterator[tuple[Pairs, np.ndarray]]:
        """Yield every pair that it has for these queries, with its scores, in blocks that cut no query's list.

        ``is_candidate`` has a flag for each track, and pairs with any other candidate are left out.
        """

    def order(self, pairs: Pairs) -> np.ndarray:
        """Return each pair's position in the system's own list, by which equal scores are ordered."""
        return np.zeros(len(pairs))

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.exact(Pairs(queries, candidates)).astype(np.float32)


class Lists(System):
    """A system that has scores for some pairs only. A repeated pair keeps its best score."""

    def __init__(self, name: str, table: PairTable, column_by_feature: dict[str, str]):
        queries, candidates = (table.cells[side].array for side in SIDES)
        names = queries.categories.append(candidates.categories).unique()
        super().__init__(name, table.source, names, column_by_feature)
        self.table = table
        # Of shape (2, pairs): the position in ``names`` of each row's query, and of its candidate.
        self._name_codes = np.array([names.get_indexer(ids.categories)[ids.codes] for ids in (queries, candidates)])

    def place(self, rows: np.ndarray, size: int) -> None:
        cells = self.table.cells
        pairs = Pairs(*rows[self._name_codes])
        keep = (pairs.queries >= 0) & (pairs.candidates >= 0) & (pairs.queries != pairs.candidates)
        positions = cells["rank"].rank(method="first", na_option="bottom") if "rank" in cells else np.arange(len(cells))
        score_columns = list(self.hints.values())
        values = np.c_[_clip_infinities(cells[score_columns].to_numpy(float)), positions]

        # The signs are not known yet, so a repeated pair keeps both its lowest and its highest score.
        by_pair = pd.DataFrame(values[keep]).groupby(pairs[keep].keys())
        lowest = by_pair.min().to_numpy()
        highest = by_pair.max()
        self._keys = highest.index
        self._highest_scores = highest.to_numpy()[:, :-1]
        self._lowest_scores = lowest[:, :-1]
        self._positions = lowest[:, -1]
        self.listed = Pairs.from_keys(self._keys.to_numpy())  # its distinct pairs, sorted
        self.present = np.ones(size, bool)

    def exact(self, pairs: Pairs) -> np.ndarray:
        entries = self._keys.get_indexer(pairs.keys())
        is_listed = entries >= 0
        entries = entries[is_listed]
        scores = np.full((len(pairs), len(self.signs)), np.nan)
        scores[is_listed] = np.where(self.signs > 0, self._highest_scores[entries], -self._lowest_scores[entries])
        return scores

    def ranking(self, queries: np.ndarray, is_candidate: np.ndarray) -> Iterator[tuple[Pairs, np.ndarray]]:
        pairs = self.listed[np.isin(self.listed.queries, queries) & is_candidate[self.listed.candidates]]
        yield pairs, self.exact(pairs)

    def order(self, pairs: Pairs) -> np.ndarray:
        entries = self._keys.get_indexer(pairs.keys())
        return np.append(self._positions, np.inf)[entries]  # an unlisted pair has the entry -1, and so comes last


class DenseSystem(System):
    """A system that can score any pair of its tracks."""

    @abstractmethod
    def against_all(self, queries: np.ndarray) -> np.ndarray:
        """Score each query against every track, in an array of shape (queries, tracks, features)."""

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.against_all(queries)[..., 0]

    def ranking(self, queries: np.ndarray, is_candidate: np.ndarray) -> Iterator[tuple[Pairs, np.ndarray]]:
        queries_per_block = max(1, _BLOCK_PAIRS // len(is_candidate))
        for start in range(0, len(queries), queries_per_block):
            block = queries[start : start + queries_per_block]
            scores = self.against_all(block)
            keep = is_candidate & ~np.isnan(scores).all(axis=2)
            keep[np.arange(len(block)), block] = False  # a query is not its own candidate
            rows_in_block, candidates = keep.nonzero()
            yield Pairs(block[rows_in_block], candidates), scores[keep]


class MatrixSystem(DenseSystem):
    """A system with a matrix of scores for each feature. A matrix may be on disk, so only what is needed is read."""

    def __init__(self, name: str, source: str, matrices: Matrices, features: Sequence[str] = ("score",)):
        hints = dict(zip(features, matrices.values, strict=True))
        super().__init__(name, source, pd.Index([*matrices.queries, *matrices.candidates]), hints)
        self._matrices = list(matrices.values.values())
        self._infinity_substitutes = [_infinity_substitutes(matrix) for matrix in self._matrices]

    def place(self, rows: np.ndarray, size: int) -> None:
        query_count = len(self._matrices[0])
        self._matrix_rows = _positions_by_row(rows[:query_count], size)
        self._matrix_columns = _positions_by_row(rows[query_count:], size)
        self.present = (self._matrix_rows >= 0) | (self._matrix_columns >= 0)

    def exact(self, pairs: Pairs) -> np.ndarray:
        rows = self._matrix_rows[pairs.queries]
        columns = self._matrix_columns[pairs.candidates]
        values = [matrix[rows, columns] for matrix in self._matrices]
        return self._as_similarities(values, (rows >= 0) & (columns >= 0))

    def against_all(self, queries: np.ndarray) -> np.ndarray:
        rows = self._matrix_rows[queries]
        columns = self._matrix_columns
        values = [matrix[rows][:, columns] for matrix in self._matrices]
        return self._as_similarities(values, (rows >= 0)[:, None] & (columns >= 0))

    def _as_similarities(self, values: list[np.ndarray], is_in_matrix: np.ndarray) -> np.ndarray:
        """Stack each matrix's ``values`` on a last axis, signed and without infinities. Absent pairs get NaN."""
        finite = [
            np.nan_to_num(scores.astype(float), copy=False, nan=np.nan, neginf=low, posinf=high)
            for scores, (low, high) in zip(values, self._infinity_substitutes, strict=True)
        ]
        return np.where(is_in_matrix[..., None], np.stack(finite, axis=-1) * self.signs, np.nan)


class Embeddings(DenseSystem):
    """A system with embeddings of shape (segments, dim) for each track. Each way of comparing them is a feature."""

    def __init__(self, name: str, source: str, files: EmbeddingFiles):
        query_names = list(files.queries or ())
        super().__init__(name, source, pd.Index([*query_names, *files.candidates]), {})
        self.files = files
        self.compare_by([_AUTHORS_COMPARISONS.get(files.layout, Comparison())])

    def compare_by(self, comparisons: Sequence[Comparison]) -> None:
        """Replace the features with one for each distinct comparison."""
        self.comparisons = list(dict.fromkeys(comparisons))
        if len(self.comparisons) == 1:
            features = ["score"]
        else:
            features = [str(comparison).replace(":", "_") for comparison in self.comparisons]
        self._set_features(dict.fromkeys(features, "similarity"))

    def describe(self) -> list[str]:
        """Describe each comparison in a few words, for the log and for reports."""
        has_segments = any(len(segments) > 1 for segments in self.files.candidates.values())
        authors_comparison = _AUTHORS_COMPARISONS.get(self.files.layout)
        descriptions = []
        for comparison in self.comparisons:
            description = str(comparison) if has_segments else comparison.metric
            if comparison == authors_comparison:
                description += f", as {self.files.layout} does"
            descriptions.append(description)
        return descriptions

    def place(self, rows: np.ndarray, size: int) -> None:
        query_count = len(self.files.queries or ())
        self.candidates = _embeddings_by_row(self.files.candidates, rows[query_count:], size)
        if self.files.queries:
            self.queries = _embeddings_by_row(self.files.queries, rows[:query_count], size)
        else:
            self.queries = self.candidates
        self.present = self.queries.lengths + self.candidates.lengths > 0

    def exact(self, pairs: Pairs) -> np.ndarray:
        return match_pairs(self.queries, self.candidates, pairs.queries, pairs.candidates, self.comparisons)

    def against_all(self, queries: np.ndarray) -> np.ndarray:
        return match_all(self.queries, self.candidates, queries, self.comparisons)


def _positions_by_row(rows: np.ndarray, size: int) -> np.ndarray:
    """Invert ``rows``: find where it has each of the rows from 0 to ``size``, or -1 for a row that it lacks."""
    is_placed = rows >= 0
    positions = np.full(size, -1)
    positions[rows[is_placed]] = np.flatnonzero(is_placed)
    return positions


def _embeddings_by_row(tracks: dict[str, np.ndarray], rows: np.ndarray, size: int) -> Side:
    """Put each track's embeddings at its row of a table of ``size`` rows. The other rows get None."""
    arrays = list(tracks.values())
    return Side([arrays[position] if position >= 0 else None for position in _positions_by_row(rows, size)])


def _infinity_substitutes(matrix: np.ndarray) -> tuple[float, float]:
    """Choose scores to stand for minus and plus infinity: one whole range below and above a sample of the rows."""
    step = max(1, len(matrix) // _RANGE_SAMPLE_ROWS)
    sample = _clip_infinities(np.array(matrix[::step], float).reshape(-1, 1))
    low = np.nanmin(sample)
    high = np.nanmax(sample)
    return 2 * low - high, 2 * high - low


def _clip_infinities(scores: np.ndarray) -> np.ndarray:
    """Move the infinite and the huge scores of a (pairs, features) array to just past their column's other scores."""
    is_huge = np.abs(scores) > _HUGE_SCORE
    if not is_huge.any():
        return scores
    ordinary = np.ma.masked_invalid(np.where(is_huge, np.nan, scores))
    low = ordinary.min(axis=0).filled(0)
    high = ordinary.max(axis=0).filled(0)
    margin = np.where(high > low, (high - low) / 10, 1)
    return scores.clip(low - margin, high + margin)
