"""Comparing tracks that are sequences of vectors, by any metric and any reduction over their segments."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from coverfuse.errors import InputError

METRICS = ("cosine", "dot", "euclidean", "sqeuclidean")
_REDUCTION = re.compile(r"best|maxmean|mean|(pairs|top)-([1-9]\d*)")
_BLOCK_CELLS = 4_000_000  # of products at a time


@dataclass(frozen=True)
class Comparison:
    """A metric between two segments, and a reduction from all pairs of segments to one number. More is more alike."""

    metric: str = "cosine"
    reduction: str = "maxmean"

    def __str__(self) -> str:
        return f"{self.metric}:{self.reduction}"

    def changed(self, text: str) -> "Comparison":
        """By a metric, a reduction or ``metric:reduction``."""
        metric, reduction = self.metric, self.reduction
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

    def similarities(self, products: np.ndarray, ours: np.ndarray, theirs: np.ndarray, width: int) -> np.ndarray:
        """From the dot ``products`` of segments whose squared lengths are ``ours`` and ``theirs``."""
        if self.metric == "dot":
            return products
        if self.metric == "cosine":
            return products / np.sqrt(ours).clip(1e-12)[:, None] / np.sqrt(theirs).clip(1e-12)
        squares = (ours[:, None] + theirs - 2 * products).clip(0)
        return -np.sqrt(squares) if self.metric == "euclidean" else -squares / width

    def reduced(self, similarities: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """(queries, candidates). Each track's segments start at its place in ``rows`` or in ``columns``."""
        if similarities.shape == (len(rows), len(columns)):
            return similarities
        heights = np.diff(rows, append=len(similarities))[:, None]
        widths = np.diff(columns, append=similarities.shape[1])
        if self.reduction == "mean":
            return np.add.reduceat(np.add.reduceat(similarities, rows), columns, axis=1) / heights / widths
        if self.reduction == "best":
            return np.maximum.reduceat(np.maximum.reduceat(similarities, rows), columns, axis=1)
        if self.reduction == "maxmean":
            return np.add.reduceat(np.maximum.reduceat(similarities, columns, axis=1), rows) / heights
        from coverfuse.features.best_pairs import best_pairs

        kind, count = self.reduction.split("-")
        return best_pairs(similarities, rows, heights[:, 0], columns, widths, int(count), kind == "pairs")


def segment_products(
    ours: Sequence[np.ndarray], theirs: Sequence[np.ndarray], queries: np.ndarray, candidates: np.ndarray
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Some pairs of one query at a time: their places, their segments' products, and where each candidate starts."""
    order = np.argsort(queries, kind="stable")
    widths = np.array([len(theirs[candidate]) for candidate in candidates.tolist()])
    heights = np.array([len(ours[query]) for query in queries.tolist()])
    blocks = np.cumsum((heights * widths)[order]) // _BLOCK_CELLS
    for pairs in np.split(order, np.flatnonzero(np.diff(queries[order]) | np.diff(blocks)) + 1) if len(order) else ():
        others = np.concatenate([theirs[candidate] for candidate in candidates[pairs]])
        yield pairs, ours[queries[pairs[0]]] @ others.T, np.cumsum(widths[pairs]) - widths[pairs]


class Side:
    """Some tracks' segments, end to end. A track may have none."""

    def __init__(self, tracks: Sequence[np.ndarray | None]):
        filled = [track for track in tracks if track is not None]
        self.lengths = np.array([0 if track is None else len(track) for track in tracks])
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.vectors = np.concatenate(filled or [np.zeros((0, 1))], dtype=np.float32)
        self.squares = np.einsum("sd,sd->s", self.vectors, self.vectors)
        self.tracks, self.track_squares = (np.split(own, self.starts[1:]) for own in (self.vectors, self.squares))


def match_pairs(
    ours: Side, theirs: Side, queries: np.ndarray, candidates: np.ndarray, comparisons: Sequence[Comparison]
) -> np.ndarray:
    """(pairs, comparisons), with NaN where a track has no segments."""
    scores = np.full((len(queries), len(comparisons)), np.nan, np.float32)
    known = np.flatnonzero(ours.lengths[queries] * theirs.lengths[candidates])
    queries, candidates, width = queries[known], candidates[known], ours.vectors.shape[1]
    for pairs, products, starts in segment_products(ours.tracks, theirs.tracks, queries, candidates):
        squares = np.concatenate([theirs.track_squares[candidate] for candidate in candidates[pairs]])
        for number, comparison in enumerate(comparisons):
            similarities = comparison.similarities(products, ours.track_squares[queries[pairs[0]]], squares, width)
            scores[known[pairs], number] = comparison.reduced(similarities, np.zeros(1, int), starts)[0]
    return scores


def match_all(ours: Side, theirs: Side, queries: np.ndarray, comparisons: Sequence[Comparison]) -> np.ndarray:
    """(queries, every track, comparisons)."""
    scores = np.full((len(queries), len(theirs.lengths), len(comparisons)), np.nan, np.float32)
    asking, offered = np.flatnonzero(ours.lengths[queries]), np.flatnonzero(theirs.lengths)
    for places in _groups(asking, ours.lengths[queries], 512) if len(offered) else ():
        heights = ours.lengths[queries[places]]
        vectors, squares = (
            np.concatenate([own[q] for q in queries[places]]) for own in (ours.tracks, ours.track_squares)
        )
        for tracks in _groups(offered, theirs.lengths, _BLOCK_CELLS // 512):
            span = np.s_[theirs.starts[tracks[0]] : theirs.starts[tracks[-1]] + theirs.lengths[tracks[-1]]]
            products, starts = vectors @ theirs.vectors[span].T, theirs.starts[tracks] - span.start
            for number, comparison in enumerate(comparisons):
                similarities = comparison.similarities(products, squares, theirs.squares[span], vectors.shape[1])
                scores[places[:, None], tracks, number] = comparison.reduced(
                    similarities, heights.cumsum() - heights, starts
                )
    return scores


def _groups(tracks: np.ndarray, lengths: np.ndarray, segments: int) -> list[np.ndarray]:
    return np.split(tracks, np.flatnonzero(np.diff(lengths[tracks].cumsum() // segments)) + 1) if len(tracks) else []
