"""Pairs of tracks, which are known by their rows."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

_ROW_BITS = 32  # a pair's key has the candidate's row in this many low bits, and the query's row above them


@dataclass(frozen=True)
class Pairs:
    """Pairs of tracks: query ``queries[i]`` goes with candidate ``candidates[i]``. Indexing picks some of the pairs.

    Attributes:
        queries: Each pair's query, as a row of a ``Catalogue``.
        candidates: Each pair's candidate, as a row of the same ``Catalogue``.

    Example:
        >>> pairs = coverfuse.Pairs(np.array([0, 0]), np.array([1, 2]))
    """

    queries: np.ndarray
    candidates: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Pairs":
        """Take the pairs of a ``table`` whose "query" and "candidate" columns hold rows in place of ids."""
        return cls(table["query"].to_numpy(), table["candidate"].to_numpy())

    @classmethod
    def product(cls, queries: np.ndarray, candidates: np.ndarray) -> "Pairs":
        """Pair each of the ``queries`` with all of the ``candidates``."""
        return cls(np.repeat(queries, len(candidates)), np.tile(candidates, len(queries)))

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> "Pairs":
        """Decode ``keys``, as the method of that name returns them, into pairs."""
        return cls(keys >> _ROW_BITS, keys & (2**_ROW_BITS - 1))

    @classmethod
    def union(cls, parts: Iterable["Pairs"]) -> "Pairs":
        """Merge ``parts`` into sorted pairs, with each pair once and no track paired with itself."""
        no_keys = np.zeros(0, np.int64)  # in case there are no parts
        keys = np.concatenate([no_keys, *(part.keys() for part in parts)])
        keys.sort()
        is_first = np.diff(keys, prepend=-1) > 0
        return cls.from_keys(keys[is_first]).without_self()

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, selection: np.ndarray | slice) -> "Pairs":
        return Pairs(self.queries[selection], self.candidates[selection])

    def keys(self) -> np.ndarray:
        """Encode each pair as one 64-bit integer. These keys sort by query, and then by candidate."""
        return (self.queries.astype(np.int64) << _ROW_BITS) + self.candidates

    def rows(self) -> np.ndarray:
        """List the rows of the tracks that are in any pair, in ascending order."""
        pair_counts = np.bincount(np.concatenate([self.queries, self.candidates]))
        return np.flatnonzero(pair_counts)

    def has_repeats(self) -> bool:
        """Check whether any pair is there twice."""
        height = int(self.queries.max(initial=0)) + 1
        width = int(self.candidates.max(initial=0)) + 1
        dtype = np.min_scalar_type(width * height)  # narrow integers sort faster than the 64-bit keys
        cells = self.queries.astype(dtype) * dtype.type(width) + self.candidates.astype(dtype)
        cells.sort()
        return bool((cells[1:] == cells[:-1]).any())

    def swapped(self) -> "Pairs":
        """Swap the query and the candidate of each pair."""
        return Pairs(self.candidates, self.queries)

    def unordered(self) -> "Pairs":
        """Put the lower row of each pair first, so that a pair and its reverse become equal."""
        return Pairs(np.minimum(self.queries, self.candidates), np.maximum(self.queries, self.candidates))

    def without_self(self) -> "Pairs":
        """Drop the pairs of a track with itself."""
        return self[self.queries != self.candidates]

    def batches(self, size: int) -> Iterator["Pairs"]:
        """Split pairs that are sorted by query into batches of about ``size``, without cutting any query's list."""
        starts = np.searchsorted(self.queries, self.queries[::size])
        edges = np.unique([*starts, len(self)])
        return (self[start:end] for start, end in itertools.pairwise(edges))
