"""Bags of weighted terms, and the statistics of a catalogue that weigh them.

A bag is an array of (key, value) in order of key. Keys are hashes, so a track's bag depends on no vocabulary.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash
from scipy import sparse

BAG = np.dtype([("key", "<i4"), ("value", "<f4")])
KEY_COUNT = 2**31 - 1  # every key is below this


@dataclass
class Statistics:
    """What is counted over a catalogue. An index keeps ``known``, so that later tracks are weighed alike."""

    catalogue: np.ndarray  # for each track, whether it counts
    known: dict[str, np.ndarray] = field(default_factory=dict)  # by name, the statistics counted so far

    def get(self, name: str, count: Callable[[list[int]], np.ndarray]) -> np.ndarray:
        """Return the statistic ``name``. If it is not yet known, ``count`` computes it from the catalogue's rows."""
        if name not in self.known:
            self.known[name] = count(np.flatnonzero(self.catalogue).tolist())
        return self.known[name]


def keys_of(terms: Iterable[str]) -> np.ndarray:
    """Hash each term to its key."""
    return np.array([xxhash.xxh3_64_intdigest(term.encode()) % KEY_COUNT for term in terms], np.int32)


def bag_of(keys: np.ndarray, values: Sequence[float] | None = None) -> np.ndarray:
    """Make a bag that has each key's count, or the sum of its ``values``."""
    distinct, counts = np.unique(keys, return_counts=True)
    bag = np.empty(len(distinct), BAG)
    bag["key"] = distinct
    bag["value"] = counts if values is None else np.bincount(distinct.searchsorted(keys), values, len(distinct))
    return bag


def look_up(bag: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Return each key's value in the bag, or 0 if it is not there."""
    positions, is_present = _find_keys(bag["key"], keys)
    values = np.zeros(len(keys), np.float32)
    values[is_present] = bag["value"][positions[is_present]]
    return values


def weighted_bag(keys: np.ndarray, rarities: np.ndarray | float = 1.0) -> np.ndarray | None:
    """Make a bag of length 1 from the keys' log-damped counts times their ``rarities``; None if there are no keys.

    A rarity that is known beforehand makes a pair score the same in any collection, unlike ``tf_idf``.
    """
    distinct, first_positions, counts = np.unique(keys, return_index=True, return_counts=True)
    weights = (1 + np.log(counts)) * np.broadcast_to(rarities, keys.shape)[first_positions]
    bag = np.empty(len(distinct), BAG)
    bag["key"] = distinct
    bag["value"] = weights / max(np.linalg.norm(weights), 1e-9)
    return bag if len(bag) else None


def tf_idf(bags: Sequence[np.ndarray], statistics: Statistics, name: str) -> list[np.ndarray | None]:
    """Weigh bags of counts by TF-IDF, and scale each to length 1. An empty bag becomes None.

    The document frequencies are kept in the ``statistics``, under ``name``.
    """
    joined = np.concatenate(bags)
    bag_sizes = np.array([len(bag) for bag in bags])
    track_of_term = np.repeat(np.arange(len(bags)), bag_sizes)

    def count_tracks_by_term(rows: list[int]) -> np.ndarray:
        return bag_of(joined["key"][np.isin(track_of_term, rows)])

    def count_tracks(rows: list[int]) -> np.ndarray:
        return np.array([np.count_nonzero(bag_sizes[rows])])

    document_frequencies = look_up(statistics.get(f"{name}.terms", count_tracks_by_term), joined["key"])
    (track_count,) = statistics.get(f"{name}.tracks", count_tracks)
    idf = np.log((2 + track_count) / (1 + document_frequencies)) + 0.5
    counts = joined["value"]
    weights = np.where(counts > 1, 1 + np.log(counts), counts) * idf
    norms = np.sqrt(np.bincount(track_of_term, weights**2))
    joined["value"] = weights / norms[track_of_term]
    return [bag if len(bag) else None for bag in np.split(joined, np.cumsum(bag_sizes)[:-1])]


def as_matrix(bags: Sequence[np.ndarray | None]) -> sparse.csr_matrix:
    """Make a sparse matrix with a row for each bag, and a column for every possible key."""
    joined = np.concatenate([np.zeros(0, BAG), *(bag for bag in bags if bag is not None)], dtype=BAG)
    starts = np.cumsum([0, *(0 if bag is None else len(bag) for bag in bags)])
    return sparse.csr_matrix((joined["value"].copy(), joined["key"].copy(), starts), (len(bags), KEY_COUNT))


@dataclass(frozen=True)
class Postings:
    """An inverted index: for each key, the tracks that have it and its weight in them."""

    keys: np.ndarray  # sorted
    starts: np.ndarray  # where each key's postings start in ``tracks`` and ``weights``, and where the last key's end
    tracks: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, bags: sparse.csr_matrix) -> "Postings":
        """Invert a matrix from ``as_matrix``."""
        keys, columns = np.unique(bags.indices, return_inverse=True)
        by_key = sparse.csr_matrix((bags.data, columns, bags.indptr), (bags.shape[0], len(keys))).tocsc()
        return cls(keys, by_key.indptr, by_key.indices, by_key.data)

    def cosines(self, queries: sparse.csr_matrix, size: int) -> np.ndarray:
        """Return the cosine of each query's bag with each of the ``size`` tracks, as (queries, tracks)."""
        positions, is_indexed = _find_keys(self.keys, queries.indices)
        row_starts = np.append(0, np.cumsum(is_indexed))[queries.indptr]
        queries_by_keys = sparse.csr_matrix(
            (queries.data[is_indexed], positions[is_indexed], row_starts), (queries.shape[0], len(self.keys))
        )
        keys_by_tracks = sparse.csr_matrix((self.weights, self.tracks, self.starts), (len(self.keys), size))
        return (queries_by_keys @ keys_by_tracks).toarray()

    def partial_cosines(self, keys: np.ndarray, values: np.ndarray, max_postings: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the tracks that share one bag's heaviest terms, and their cosines over just those terms.

        Terms are read, the heaviest first, until ``max_postings`` postings have been read.
        """
        positions, is_indexed = _find_keys(self.keys, keys)
        heaviest_first = np.argsort(-values[is_indexed], kind="stable")
        positions = positions[is_indexed][heaviest_first]
        values = values[is_indexed][heaviest_first]

        counts = self.starts[positions + 1] - self.starts[positions]
        read_before = counts.cumsum() - counts
        counts = np.where(read_before < max_postings, counts, 0)
        postings = np.arange(counts.sum()) + np.repeat(self.starts[positions] - read_before, counts)
        tracks, track_of_posting = np.unique(self.tracks[postings], return_inverse=True)
        products = self.weights[postings] * values.repeat(counts)
        return tracks, np.bincount(track_of_posting, products, len(tracks))


def _find_keys(sorted_keys: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each key's position among the ``sorted_keys``, and whether it is there at all."""
    positions = sorted_keys.searchsorted(keys.astype(sorted_keys.dtype))
    is_present = positions < len(sorted_keys)
    is_present[is_present] = sorted_keys[positions[is_present]] == keys[is_present]
    return positions, is_present
