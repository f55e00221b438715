"""Comparing tracks that are sequences of vectors, by any metric and any reduction over their segments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coverfuse.errors import InputError

METRICS = ("cosine", "dot", "euclidean", "sqeuclidean")
_REDUCTION = re.compile(r"best|maxmean|mean|(pairs|top)-([1-9]\d*)")
_BLOCK_CELLS = 4_000_000  # about how many dot products are held at a time
_BLOCK_ROWS = 512  # about how many of the queries' segments one such block has, in ``match_all``


@dataclass(frozen=True)
class Comparison:
    """A metric between two segments, and a reduction from all pairs of segments to one number. More is more alike."""

    metric: str = "cosine"
    reduction: str = "maxmean"

    def __str__(self) -> str:
        return f"{self.metric}:{self.reduction}"

    def changed(self, text: str) -> "Comparison":
        """Return a copy with the metric, the reduction, or both as ``metric:reduction``, that ``text`` names."""
        metric = self.metric
        reduction = self.reduction
        for word in text.strip().lower().split(":"):
            if word in METRICS:
                metric = word
            elif _REDUCTION.fullmatch(word):
                reduction = word
            else:
                raise InputError(
                    f"embeddings cannot be compared by {word!r}: the metrics are {', '.join(METRICS)}, "
                    "and the reductions best, maxmean, mean, top-K and pairs-K"
                )
        return Comparison(metric, reduction)

    def similarities(
        self, products: np.ndarray, query_squares: np.ndarray, candidate_squares: np.ndarray, dimensions: int
    ) -> np.ndarray:
        """Apply the metric, given the segments' dot ``products`` and their squared lengths. A distance is negated."""
        if self.metric == "dot":
            return products
        if self.metric == "cosine":
            return products / np.sqrt(query_squares).clip(1e-12)[:, None] / np.sqrt(candidate_squares).clip(1e-12)
        squared_distances = (query_squares[:, None] + candidate_squares - 2 * products).clip(0)
        if self.metric == "euclidean":
            return -np.sqrt(squared_distances)
        return -squared_distances / dimensions

    def reduced(self, similarities: np.ndarray, row_starts: np.ndarray, column_starts: np.ndarray) -> np.ndarray:
        """Reduce the segments' ``similarities`` to one number for each pair of tracks, as (queries, candidates).

        Each query's segments begin at one of the ``row_starts``, and each candidate's at one of the ``column_starts``.
        """
        if similarities.shape == (len(row_starts), len(column_starts)):  # every track is a single segment
            return similarities
        heights = np.diff(row_starts, append=len(similarities))
        widths = np.diff(column_starts, append=similarities.shape[1])
        if self.reduction == "mean":
            column_sums = np.add.reduceat(similarities, row_starts)
            return np.add.reduceat(column_sums, column_starts, axis=1) / heights[:, None] / widths
        if self.reduction == "best":
            column_maxima = np.maximum.reduceat(similarities, row_starts)
            return np.maximum.reduceat(column_maxima, column_starts, axis=1)
        if self.reduction == "maxmean":
            row_maxima = np.maximum.reduceat(similarities, column_starts, axis=1)
            return np.add.reduceat(row_maxima, row_starts) / heights[:, None]
        from coverfuse.features.best_pairs import best_pairs

        kind, count = self.reduction.split("-")
        return best_pairs(similarities, row_starts, heights, column_starts, widths, int(count), kind == "pairs")


def segment_products(
    query_tracks: Sequence[np.ndarray],
    candidate_tracks: Sequence[np.ndarray],
    queries: np.ndarray,
    candidates: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the dot products of the pairs' segments, in blocks that each have one query and some of its candidates.

    A block comes as its pairs' positions, the (query's segments, candidates' segments) products, and the column at
    which each candidate starts.
    """
    if not len(queries):
        return
    order = np.argsort(queries, kind="stable")
    heights = np.array([len(query_tracks[query]) for query in queries.tolist()])
    widths = np.array([len(candidate_tracks[candidate]) for candidate in candidates.tolist()])
    block_numbers = np.cumsum((heights * widths)[order]) // _BLOCK_CELLS
    block_starts = np.flatnonzero(np.diff(queries[order]) | np.diff(block_numbers)) + 1
    for pairs in np.split(order, block_starts):
        query_segments = query_tracks[queries[pairs[0]]]
        candidate_segments = np.concatenate([candidate_tracks[candidate] for candidate in candidates[pairs]])
        column_starts = np.cumsum(widths[pairs]) - widths[pairs]
        yield pairs, query_segments @ candidate_segments.T, column_starts


class Side:
    """The segments of all tracks as queries, or of all as candidates, end to end. A track may have none."""

    def __init__(self, tracks: Sequence[np.ndarray | None]):
        with_segments = [track for track in tracks if track is not None]
        self.lengths = np.array([0 if track is None else len(track) for track in tracks])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.vectors = np.concatenate(with_segments or [np.zeros((0, 1))], dtype=np.float32)
        self.squares = np.einsum("sd,sd->s", self.vectors, self.vectors)  # each segment's squared length
        self.tracks = np.split(self.vectors, self.starts[1:])
        self.track_squares = np.split(self.squares, self.starts[1:])


def match_pairs(
    query_side: Side,
    candidate_side: Side,
    queries: np.ndarray,
    candidates: np.ndarray,
    comparisons: Sequence[Comparison],
) -> np.ndarray:
    """Score some pairs, as (pairs, comparisons), with NaN where a track has no segments."""
    scores = np.full((len(queries), len(comparisons)), np.nan, np.float32)
    comparable = np.flatnonzero((query_side.lengths[queries] > 0) & (candidate_side.lengths[candidates] > 0))
    queries = queries[comparable]
    candidates = candidates[comparable]
    dimensions = query_side.vectors.shape[1]
    row_starts = np.zeros(1, int)  # a block has one query
    blocks = segment_products(query_side.tracks, candidate_side.tracks, queries, candidates)
    for pairs, products, column_starts in blocks:
        query_squares = query_side.track_squares[queries[pairs[0]]]
        candidate_squares = np.concatenate([candidate_side.track_squares[track] for track in candidates[pairs]])
        for number, comparison in enumerate(comparisons):
            similarities = comparison.similarities(products, query_squares, candidate_squares, dimensions)
            scores[comparable[pairs], number] = comparison.reduced(similarities, row_starts, column_starts)[0]
    return scores


def match_all(
    query_side: Side, candidate_side: Side, queries: np.ndarray, comparisons: Sequence[Comparison]
) -> np.ndarray:
    """Score some queries against every track, as (queries, tracks, comparisons), with NaN where one has no segments."""
    scores = np.full((len(queries), len(candidate_side.lengths), len(comparisons)), np.nan, np.float32)
    dimensions = query_side.vectors.shape[1]
    candidate_batches = _batches(candidate_side.lengths, _BLOCK_CELLS // _BLOCK_ROWS)
    for query_positions in _batches(query_side.lengths[queries], _BLOCK_ROWS):
        query_batch = queries[query_positions]
        query_segments = np.concatenate([query_side.tracks[query] for query in query_batch])
        query_squares = np.concatenate([query_side.track_squares[query] for query in query_batch])
        heights = query_side.lengths[query_batch]
        row_starts = heights.cumsum() - heights
        for candidates in candidate_batches:
            starts = candidate_side.starts[candidates]
            span = slice(starts[0], starts[-1] + candidate_side.lengths[candidates[-1]])
            products = query_segments @ candidate_side.vectors[span].T
            for number, comparison in enumerate(comparisons):
                similarities = comparison.similarities(
                    products, query_squares, candidate_side.squares[span], dimensions
                )
                block_scores = comparison.reduced(similarities, row_starts, starts - span.start)
                scores[query_positions[:, None], candidates, number] = block_scores
    return scores


def _batches(lengths: np.ndarray, batch_segments: int) -> list[np.ndarray]:
    """Split the positions of the non-zero ``lengths`` into runs that have about ``batch_segments`` segments each."""
    positions = np.flatnonzero(lengths)
    if not len(positions):
        return []
    batch_numbers = lengths[positions].cumsum() // batch_segments
    return np.split(positions, np.flatnonzero(np.diff(batch_numbers)) + 1)
