"""Finding each query's nearest tracks by one scorer: among the tracks in memory, and in an index's search arrays."""

import functools
import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from coverfuse.catalogue.index import Index
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Scorer
from coverfuse.io.segments import Segment
from coverfuse.runtime.workers import ONE_BLAS_THREAD, Threads

_BLOCK_CELLS = 2_000_000  # of similarities at a time


class Hits(NamedTuple):
    """Pairs of a query and a row of the catalogue, with their similarities."""

    queries: np.ndarray
    rows: np.ndarray
    similarities: np.ndarray


@dataclass(frozen=True)
class Search:
    """A search of a catalogue by one scorer. The catalogue's rows are the index's, and then the extracted tracks'.

    Attributes:
        index: The catalogue's index.
        feature: The column of the scorer's first feature, under which the index keeps its search arrays.
        scorer: It knows the queries, and either every track or else all the extracted ones.
        scorer_rows: The rows of the tracks that the scorer knows, in order.
        is_candidate: For each row of the catalogue, whether it may be returned.
        jobs: The number of threads.
    """

    index: Index
    feature: str
    scorer: Scorer
    scorer_rows: np.ndarray
    is_candidate: np.ndarray
    jobs: int

    def nearest(self, queries: np.ndarray, count: int) -> Pairs:
        """Pair each of these rows with its ``count`` nearest candidates."""
        widest = max([len(self.scorer_rows), *(len(segment) for segment, _ in self._exact_segments)])
        block_size = max(1, min(_BLOCK_CELLS // widest, math.ceil(len(queries) / self.jobs)))
        blocks = [queries[start : start + block_size] for start in range(0, len(queries), block_size)]
        search_block = functools.partial(self._search_block, count=count)
        with ONE_BLAS_THREAD:
            if len(blocks) > 1:
                return Pairs.union(Threads(self.jobs).map(search_block, blocks, "searching"))
            return Pairs.union(map(search_block, blocks))

    @property
    def _knows_every_track(self) -> bool:
        return len(self.scorer_rows) == len(self.is_candidate)

    @functools.cached_property
    def _exact_segments(self) -> list[tuple[Segment, int]]:
        """The segments whose search arrays are searched exactly, each with its first row."""
        if self._knows_every_track:
            return []
        segments = zip(self.index.segments.parts, self.index.segments.starts, strict=False)
        return [(part, start) for part, start in segments if not self.index.approximate.holds(self.feature, part)]

    def _search_block(self, queries: np.ndarray, count: int) -> Pairs:
        positions = self.scorer_rows.searchsorted(queries)
        hits = list(self._in_memory(queries, positions, count))
        for segment, start in self._exact_segments:
            hits.append(self._in_segment(segment, start, queries, positions, count))
        if not self._knows_every_track and len(self._exact_segments) < len(self.index.segments.parts):
            hits += self._by_approximation(queries, positions, count)
        return _merged(hits, count, self.is_candidate)

    def _in_memory(self, queries: np.ndarray, positions: np.ndarray, count: int) -> Iterator[Hits]:
        searched = self.is_candidate[self.scorer_rows] & self.scorer.present
        if not self._knows_every_track:
            searched &= self.scorer_rows >= self.index.segments.size
        if searched.any():
            similarities = np.where(searched, self.scorer.search(positions), np.nan)  # type: ignore[arg-type]
            yield _best(queries, self.scorer_rows, similarities, count + 1)  # a query may find itself

    def _in_segment(self, segment: Segment, start: int, queries: np.ndarray, positions: np.ndarray, count: int) -> Hits:
        saved = segment.searched(self.feature)
        rows = start + saved.pop("rows", np.zeros(0, int))
        dead = int((~self.is_candidate[rows]).sum())
        wanted = min(count + 1 + dead, len(rows))  # a query may find itself, and dead tracks
        if not wanted:
            return _best(queries, rows, np.zeros((len(queries), 0)), 0)
        return _best(queries, rows, self.scorer.search_saved(positions, saved, len(rows), wanted), wanted)

    def _by_approximation(self, queries: np.ndarray, positions: np.ndarray, count: int) -> Iterator[Hits]:
        results = self.index.approximate.nearest(self.feature, self.scorer, positions, count, self.jobs)
        for query, (serials, similarities) in zip(queries, results, strict=False):
            best = np.argsort(-similarities)[: 4 * count]  # some are dead, and some are found twice
            yield Hits(np.full(len(best), query), self.index.segments.rows_of(serials[best]), similarities[best])


def _best(queries: np.ndarray, rows: np.ndarray, similarities: np.ndarray, count: int) -> Hits:
    """Return each query's ``count`` highest ``similarities``, which have the shape (queries, rows)."""
    count = min(count, len(rows))
    distances = np.nan_to_num(-similarities, copy=False, nan=np.inf, posinf=np.inf)
    best = np.argpartition(distances, count - 1, axis=1)[:, :count] if count else np.zeros((len(queries), 0), int)
    return Hits(queries.repeat(count), rows[best.ravel()], -np.take_along_axis(distances, best, 1).ravel())


def _merged(hits: list[Hits], count: int, is_candidate: np.ndarray) -> Pairs:
    """Return each query's ``count`` best candidates among several searches' hits."""
    if not hits:
        return Pairs.union([])
    queries, rows, similarities = map(np.concatenate, zip(*hits, strict=True))
    pairs = Pairs(queries, rows)
    order = np.flatnonzero((similarities > -np.inf) & (rows >= 0) & (rows != queries) & is_candidate[rows])
    order = order[np.argsort(-similarities[order], kind="stable")]
    order = order[np.unique(pairs[order].keys(), return_index=True)[1]]  # each pair once, at its best
    return pairs[order[ranks_within(queries[order], similarities[order]) <= count]]
