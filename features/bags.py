"""Bags of weighted terms, and the statistics of a catalogue that weigh them.

A bag is an array of (key, value) in order of key. Keys are hashes, so a track's bag depends on no vocabulary.
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
import xxhash
from scipy import sparse

BAG = np.dtype([("key", "<i4"), ("value", "<f4")])
KEYS = 2**31 - 1


@dataclass
class Statistics:
    """What is counted over a catalogue. An index keeps ``known``, so that later tracks are weighed alike."""

    catalogue: np.ndarray  # for each track, whether it counts
    known: dict[str, np.ndarray] = field(default_factory=dict)

    def get(self, name: str, count: Callable[[list[int]], np.ndarray]) -> np.ndarray:
        """The statistic ``name``: as it is known, or else ``count`` of the catalogue's rows."""
        if name not in self.known:
            self.known[name] = count(np.flatnonzero(self.catalogue).tolist())
        return self.known[name]


def keys_of(terms: Iterable[str]) -> np.ndarray:
    return np.array([xxhash.xxh3_64_intdigest(term.encode()) % KEYS for term in terms], np.int32)


def bag_of(keys: np.ndarray, values: Sequence[float] | None = None) -> np.ndarray:
    """Each key's count, or the sum of its ``values``."""
    distinct, counts = np.unique(keys, return_counts=True)
    bag = np.empty(len(distinct), BAG)
    bag["key"] = distinct
    bag["value"] = counts if values is None else np.bincount(distinct.searchsorted(keys), values, len(distinct))
    return bag


def look_up(bag: np.ndarray, keys: np.ndarray) -> np.ndarray:
    """Each key's value in the bag, or 0."""
    places, found = _find(bag["key"], keys)
    values = np.zeros(len(keys), np.float32)
    values[found] = bag["value"][places[found]]
    return values


def weighted_bag(keys: np.ndarray, rarities: np.ndarray | float = 1.0) -> np.ndarray | None:
    """Damped counts, times each key's rarity, scaled to length 1; None if there are no keys.

    A rarity that is known beforehand makes a pair score the same in any collection, unlike ``tf_idf``.
    """
    distinct, firsts, counts = np.unique(keys, return_index=True, return_counts=True)
    weights = (1 + np.log(counts)) * np.broadcast_to(rarities, keys.shape)[firsts]
    bag = np.empty(len(distinct), BAG)
    bag["key"], bag["value"] = distinct, weights / max(np.linalg.norm(weights), 1e-9)
    return bag if len(bag) else None


def tf_idf(bags: Sequence[np.ndarray], statistics: Statistics, name: str) -> list[np.ndarray | None]:
    """Bags of counts, damped, weighted by the terms' rarity and scaled to length 1. An empty one becomes None."""
    joined, lengths = np.concatenate(bags), np.array([len(bag) for bag in bags])
    owners = np.repeat(np.arange(len(bags)), lengths)
    tracks_with = statistics.get(f"{name}.terms", lambda rows: bag_of(joined["key"][np.isin(owners, rows)]))
    (tracks,) = statistics.get(f"{name}.tracks", lambda rows: np.array([np.count_nonzero(lengths[rows])]))
    counts, rarity = joined["value"], np.log((2 + tracks) / (1 + look_up(tracks_with, joined["key"]))) + 0.5
    weights = np.where(counts > 1, 1 + np.log(counts), counts) * rarity
    joined["value"] = weights / np.sqrt(np.bincount(owners, weights**2))[owners]
    return [bag if len(bag) else None for bag in np.split(joined, np.cumsum(lengths)[:-1])]


def as_matrix(bags: Sequence[np.ndarray | None]) -> sparse.csr_matrix:
    """A row for each bag, and a column for every possible key."""
    joined = np.concatenate([np.zeros(0, BAG), *(bag for bag in bags if bag is not None)], dtype=BAG)
    starts = np.cumsum([0, *(0 if bag is None else len(bag) for bag in bags)])
    return sparse.csr_matrix((joined["value"].copy(), joined["key"].copy(), starts), (len(bags), KEYS))


@dataclass(frozen=True)
class Postings:
    """For each key, the tracks that have it and its weight in them."""

    keys: np.ndarray
    starts: np.ndarray
    tracks: np.ndarray
    weights: np.ndarray

    @classmethod
    def of(cls, bags: sparse.csr_matrix) -> "Postings":
        keys, columns = np.unique(bags.indices, return_inverse=True)
        by_key = sparse.csr_matrix((bags.data, columns, bags.indptr), (bags.shape[0], len(keys))).tocsc()
        return cls(keys, by_key.indptr, by_key.indices, by_key.data)

    def cosines(self, queries: sparse.csr_matrix, size: int) -> np.ndarray:
        """Of each query's bag with each of the ``size`` tracks."""
        places, found = _find(self.keys, queries.indices)
        starts = np.append(0, np.cumsum(found))[queries.indptr]
        asked = sparse.csr_matrix((queries.data[found], places[found], starts), (queries.shape[0], len(self.keys)))
        return (asked @ sparse.csr_matrix((self.weights, self.tracks, self.starts), (len(self.keys), size))).toarray()

    def some_cosines(self, keys: np.ndarray, values: np.ndarray, most: int) -> tuple[np.ndarray, np.ndarray]:
        """The tracks that share one bag's heaviest terms, as far as ``most`` postings go, and their cosines so far."""
        places, found = _find(self.keys, keys)
        order = np.argsort(-values[found], kind="stable")
        places, values = places[found][order], values[found][order]
        counts = self.starts[places + 1] - self.starts[places]
        counts = counts * (counts.cumsum() - counts < most)
        read = np.arange(counts.sum()) + np.repeat(self.starts[places] - counts.cumsum() + counts, counts)
        tracks, owners = np.unique(self.tracks[read], return_inverse=True)
        return tracks, np.bincount(owners, self.weights[read] * values.repeat(counts), len(tracks))


def _find(ordered: np.ndarray, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each key's place among the ordered ones, and whether it is there at all."""
    places = ordered.searchsorted(keys.astype(ordered.dtype))
    found = places < len(ordered)
    found[found] = ordered[places[found]] == keys[found]
    return places, found
