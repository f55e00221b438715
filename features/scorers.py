"""Scorers for the common representations: vectors, bags of n-grams, strings, and sequences of vectors."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from rapidfuzz import process
from scipy import sparse

from coverfuse.features.base import Feature, Scorer


def unit_rows(vectors: np.ndarray) -> np.ndarray:
    vectors = vectors.astype(np.float32)
    return vectors / np.linalg.norm(vectors, axis=-1, keepdims=True).clip(1e-9)


class Cosine(Scorer):
    """Cosine of one vector for each track (None if it has none)."""

    def __init__(self, feature: Feature, vectors: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = np.array([vector is not None for vector in vectors])
        blank = np.zeros(next((len(vector) for vector in vectors if vector is not None), 1), np.float32)
        self.vectors = unit_rows(np.stack([blank if vector is None else vector for vector in vectors]))

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.einsum("pd,pd->p", self.vectors[queries], self.vectors[candidates])[:, None]

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.vectors[queries] @ self.vectors.T


class TfIdf(Scorer):
    """Cosine of term counts (tracks, terms), damped and weighted by the terms' rarity in the catalogue."""

    def __init__(self, feature: Feature, counts: sparse.csr_matrix, catalogue: np.ndarray):
        self.features = (feature,)
        self.present = np.diff(counts.indptr) > 0
        terms, columns = np.unique(counts.indices, return_inverse=True)
        tracks_with = np.bincount(columns, np.repeat(catalogue, np.diff(counts.indptr)), len(terms))
        rarity = np.log((2 + (catalogue & self.present).sum()) / (1 + tracks_with)) + 0.5
        weights = np.where(counts.data > 1, 1 + np.log(counts.data), counts.data) * rarity[columns]
        rows = np.repeat(np.arange(len(self.present)), np.diff(counts.indptr))
        weights = (weights / np.sqrt(np.bincount(rows, weights**2))[rows]).astype(np.float32)
        self.vectors = sparse.csr_matrix((weights, columns, counts.indptr), (len(self.present), len(terms)))
        self.postings = self.vectors.T.tocsr()

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return np.asarray(self.vectors[queries].multiply(self.vectors[candidates]).sum(1))

    def search(self, queries: np.ndarray) -> np.ndarray:
        return (self.vectors[queries] @ self.postings).toarray()


def count_terms(documents: Sequence[Sequence[str]], weights: Sequence[float] | None = None) -> sparse.csr_matrix:
    """The counts that ``TfIdf`` takes, from each track's list of terms and, if given, every term's weight."""
    numbers: dict[str, int] = {}
    numbered = [np.array([numbers.setdefault(term, len(numbers)) for term in terms], int) for terms in documents]
    return count_numbers(numbered, weights)


def count_numbers(documents: Sequence[np.ndarray], weights: Sequence[float] | None = None) -> sparse.csr_matrix:
    """The counts that ``TfIdf`` takes, from each track's array of term numbers."""
    terms, starts = np.concatenate(documents), np.cumsum([0, *map(len, documents)])
    shape = (len(documents), terms.max(initial=0) + 1)
    counts = sparse.csr_matrix((np.ones(len(terms)) if weights is None else weights, terms, starts), shape)
    counts.sum_duplicates()
    return counts


class Strings(Scorer):
    """A rapidfuzz scorer, times ``scale``, over one string for each track (empty if it has none)."""

    def __init__(self, feature: Feature, strings: Sequence[str], scorer: Callable[..., Any], scale: float = 1):
        self.features, self.scorer, self.scale = (feature,), scorer, scale
        self.strings = np.array(strings, object)
        self.present = self.strings != ""

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        pairs = self.strings[queries], self.strings[candidates]
        return self.scale * process.cpdist(*pairs, scorer=self.scorer, dtype=np.float32)[:, None]


class MaxMean(Scorer):
    """For each of the query's segments the best cosine among the candidate's, averaged (Du et al. 2024)."""

    symmetric = False

    def __init__(self, feature: Feature, segments: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = np.array([track is not None and len(track) > 0 for track in segments])
        self.segments = [np.zeros((0, 0)) if track is None else unit_rows(track) for track in segments]
        means = [track.mean(0) if len(track) else None for track in self.segments]
        self.means = Cosine(feature, means)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        scores = np.empty((len(queries), 1), np.float32)
        order = np.argsort(queries, kind="stable")
        for pairs in np.split(order, np.flatnonzero(np.diff(queries[order])) + 1):
            others = [self.segments[candidate] for candidate in candidates[pairs]]
            cosines = self.segments[queries[pairs[0]]] @ np.concatenate(others).T
            starts = np.cumsum([0, *map(len, others[:-1])])
            scores[pairs, 0] = np.maximum.reduceat(cosines, starts, axis=1).mean(0)
        return scores

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.means.search(queries)


def join_ragged(sequences: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """Sequences end to end, as kernels take them, and where each starts (with the end of the last)."""
    return np.concatenate(sequences), np.cumsum([0, *map(len, sequences)])
