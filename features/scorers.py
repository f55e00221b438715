"""Scorers for the common representations: vectors, bags of n-grams, strings, and sequences of vectors."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rapidfuzz import process

from coverfuse.features.arrays import Arrays, join_ragged, presence
from coverfuse.features.bags import Postings, as_matrix
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.segment_match import segment_products


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def stack_vectors(vectors: Sequence[np.ndarray | None]) -> np.ndarray:
    """One unit row for each track, flattened; zeros if it has none."""
    blank = np.zeros(next((vector.size for vector in vectors if vector is not None), 1), np.float32)
    return unit_rows(np.stack([blank if vector is None else vector.ravel() for vector in vectors]))


class Composition:
    """Each track's shares of some symbols. Tracks of one language, or of few symbols, match more by chance."""

    def __init__(self, sequences: Sequence[np.ndarray | None], symbols: int):
        joined, starts = join_ragged(sequences)
        owners = np.repeat(np.arange(len(sequences)), np.diff(starts))
        counts = np.bincount(owners * symbols + joined.astype(int) % symbols, minlength=len(sequences) * symbols)
        smoothed = counts.reshape(-1, symbols).astype(np.float32) + np.float32(1 / symbols)
        self.shares = smoothed / smoothed.sum(1, keepdims=True)

    def __call__(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The log of the chance that a symbol of the one is a symbol of the other (Karlin and Altschul 1990)."""
        return np.log(np.einsum("pd,pd->p", self.shares[queries], self.shares[candidates]))


def judged_by(scorers: list[Scorer], amounts: np.ndarray, composition: Composition | None = None) -> list[Scorer]:
    """The scorers, knowing what their scores by chance depend on."""
    for scorer in scorers:
        scorer.amounts = amounts
        if composition:
            scorer.chance = composition  # type: ignore[method-assign]
    return scorers


class Dense(Scorer):
    """A scorer that finds neighbours by one unit vector for each track."""

    vectors: np.ndarray

    def probes(self, queries: np.ndarray) -> np.ndarray:
        """(ways, queries, width): the vectors to search with. A track is as near as it is to the nearest."""
        return self.vectors[queries][None]

    def search(self, queries: np.ndarray) -> np.ndarray:
        return functools.reduce(np.maximum, (probes @ self.vectors.T for probes in self.probes(queries)))

    def search_arrays(self, rows: np.ndarray) -> Arrays:
        return {"vectors": as_bytes(self.vectors[rows])}

    def byte_probes(self, queries: np.ndarray) -> np.ndarray:
        return as_bytes(self.probes(queries))

    def search_saved(self, queries: np.ndarray, saved: Arrays, size: int, count: int) -> np.ndarray:
        """Exhaustive, over bytes."""
        from usearch.index import MetricKind, search

        probes = self.byte_probes(queries)
        found = search(saved["vectors"], np.concatenate(probes), count, MetricKind.Cos, exact=True, threads=1)
        owners = np.tile(np.arange(len(queries)), len(probes)).repeat(count)
        cosines = np.full((len(queries), size), np.nan, np.float32)
        np.fmax.at(cosines, (owners, found.keys.ravel().astype(int)), 1 - found.distances.ravel())
        return cosines


class Cosine(Dense):
    """Cosine of one vector for each track (None if it has none)."""

    def __init__(self, feature: Feature, vectors: Sequence[np.ndarray | None]):
        self.features, self.present, self.vectors = (feature,), presence(vectors), stack_vectors(vectors)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.einsum("pd,pd->p", self.vectors[queries], self.vectors[candidates])[:, None]


class TfIdf(Scorer):
    """Cosine of the bags that ``bags.tf_idf`` makes."""

    def __init__(self, feature: Feature, bags: Sequence[np.ndarray | None]):
        self.features, self.present, self.bags = (feature,), presence(bags), as_matrix(bags)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.asarray(self.bags[queries].multiply(self.bags[candidates]).sum(1))

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.postings.cosines(self.bags[queries], len(self.present))

    def search_arrays(self, rows: np.ndarray) -> Arrays:
        return vars(Postings.of(self.bags[rows]))

    def search_saved(self, queries: np.ndarray, saved: Arrays, size: int, count: int) -> np.ndarray:
        return Postings(**saved).cosines(self.bags[queries], size)

    @functools.cached_property
    def postings(self) -> Postings:
        return Postings.of(self.bags)


class Strings(Scorer):
    """A rapidfuzz scorer, times ``scale``, over one string for each track (empty if it has none)."""

    def __init__(self, feature: Feature, strings: Sequence[str], scorer: Callable[..., Any], scale: float = 1):
        self.features, self.scorer, self.scale = (feature,), scorer, scale
        self.strings = np.array(strings, object)
        self.present = self.strings != ""

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        pairs = self.strings[queries], self.strings[candidates]
        return self.scale * process.cpdist(*pairs, scorer=self.scorer, dtype=np.float32)[:, None]


class MaxMean(Dense):
    """For each of the query's segments the best cosine among the candidate's, averaged (Du et al. 2024)."""

    symmetric = False

    def __init__(self, feature: Feature, segments: Sequence[np.ndarray | None]):
        self.features, self.present = (feature,), presence(segments)
        self.segments = [np.zeros((0, 0)) if track is None else unit_rows(track) for track in segments]
        means = [track.mean(0) if len(track) else None for track in self.segments]
        self.vectors = stack_vectors(means)
        self.norms = np.array([0 if mean is None else np.linalg.norm(mean) for mean in means], np.float32)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        scores = np.empty((len(queries), 1), np.float32)
        for pairs, cosines, starts in segment_products(self.segments, self.segments, queries, candidates):
            scores[pairs, 0] = np.maximum.reduceat(cosines, starts, axis=1).mean(0)
        return scores

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The mean cosine of all their segments, which is high for any two tracks of one unusual kind."""
        cosines = np.einsum("pd,pd->p", self.vectors[queries], self.vectors[candidates])
        return cosines * self.norms[queries] * self.norms[candidates]


def as_bytes(vectors: np.ndarray) -> np.ndarray:
    """Each vector scaled to fill a signed byte, which keeps its direction."""
    return np.round(127 * vectors / np.abs(vectors).max(-1, keepdims=True).clip(1e-9)).astype(np.int8)
