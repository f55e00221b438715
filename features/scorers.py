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
    """Scale each vector along the last axis to length 1, as float32."""
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


def stack_vectors(vectors: Sequence[np.ndarray | None]) -> np.ndarray:
    """Flatten each track's vector and scale it to length 1, as (tracks, width). A track without one gets zeros."""
    width = next((vector.size for vector in vectors if vector is not None), 1)
    zeros = np.zeros(width, np.float32)
    return unit_rows(np.stack([zeros if vector is None else vector.ravel() for vector in vectors]))


class Composition:
    """How often each track has each of some ``symbols``. Tracks of one language, or of few symbols, match by chance."""

    def __init__(self, sequences: Sequence[np.ndarray | None], symbols: int):
        joined, starts = join_ragged(sequences)
        tracks = np.repeat(np.arange(len(sequences)), np.diff(starts))
        cells = tracks * symbols + joined.astype(int) % symbols
        counts = np.bincount(cells, minlength=len(sequences) * symbols).reshape(-1, symbols)
        smoothed = counts.astype(np.float32) + np.float32(1 / symbols)
        self.shares = smoothed / smoothed.sum(1, keepdims=True)

    def __call__(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Return the log probability that a random symbol of each track is the same (Karlin and Altschul 1990)."""
        return np.log(np.einsum("pd,pd->p", self.shares[queries], self.shares[candidates]))


def with_null_covariates(
    scorers: list[Scorer], amounts: np.ndarray, composition: Composition | None = None
) -> list[Scorer]:
    """Give the scorers what their nulls depend on, and return them: ``amounts``, and a ``composition`` as chance."""
    for scorer in scorers:
        scorer.amounts = amounts
        if composition:
            scorer.chance = composition  # type: ignore[method-assign]
    return scorers


class Dense(Scorer):
    """A scorer that finds neighbours by one unit vector for each track."""

    vectors: np.ndarray  # (tracks, width)

    def probes(self, queries: np.ndarray) -> np.ndarray:
        """Return the vectors to search with, as (probes, queries, width). A track's best match among them counts."""
        return self.vectors[queries][None]

    def search(self, queries: np.ndarray) -> np.ndarray:
        return functools.reduce(np.maximum, (probes @ self.vectors.T for probes in self.probes(queries)))

    def search_arrays(self, rows: np.ndarray) -> Arrays:
        return {"vectors": quantise(self.vectors[rows])}

    def byte_probes(self, queries: np.ndarray) -> np.ndarray:
        """Return the ``probes``, quantised as an index's vectors are."""
        return quantise(self.probes(queries))

    def search_saved(self, queries: np.ndarray, saved: Arrays, size: int, count: int) -> np.ndarray:
        """Search all the saved vectors exactly, in their quantised form."""
        from usearch.index import MetricKind, search

        probes = self.byte_probes(queries)
        matches = search(saved["vectors"], np.concatenate(probes), count, MetricKind.Cos, exact=True, threads=1)
        match_queries = np.tile(np.arange(len(queries)), len(probes)).repeat(count)
        match_tracks = matches.keys.ravel().astype(int)
        cosines = np.full((len(queries), size), np.nan, np.float32)
        np.fmax.at(cosines, (match_queries, match_tracks), 1 - matches.distances.ravel())
        return cosines


class Cosine(Dense):
    """Cosine of one vector for each track (None if it has none)."""

    def __init__(self, feature: Feature, vectors: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = presence(vectors)
        self.vectors = stack_vectors(vectors)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.einsum("pd,pd->p", self.vectors[queries], self.vectors[candidates])[:, None]


class TfIdf(Scorer):
    """Cosine of the bags that ``bags.tf_idf`` makes."""

    def __init__(self, feature: Feature, bags: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = presence(bags)
        self.bags = as_matrix(bags)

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
        self.features = (feature,)
        self.scorer = scorer
        self.scale = scale
        self.strings = np.array(strings, object)
        self.present = self.strings != ""

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        scores = process.cpdist(self.strings[queries], self.strings[candidates], scorer=self.scorer, dtype=np.float32)
        return self.scale * scores[:, None]


class MaxMean(Dense):
    """The mean, over the query's segments, of each one's best cosine among the candidate's (Du et al. 2024)."""

    symmetric = False

    def __init__(self, feature: Feature, segments: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = presence(segments)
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
        """Return the mean cosine of all pairs of segments, which is high for any two tracks of one unusual kind."""
        cosines = np.einsum("pd,pd->p", self.vectors[queries], self.vectors[candidates])
        return cosines * self.norms[queries] * self.norms[candidates]


def quantise(vectors: np.ndarray) -> np.ndarray:
    """Quantise each vector to signed bytes, scaled to fill their range, which keeps its direction."""
    return np.round(127 * vectors / np.abs(vectors).max(-1, keepdims=True).clip(1e-9)).astype(np.int8)
