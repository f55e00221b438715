"""Pairs of tracks, which are known by their rows."""

import itertools
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pandas as pd

_ROW_BITS = 32


@dataclass(frozen=True)
class Pairs:
    """Query ``queries[i]`` goes with candidate ``candidates[i]``. Indexing picks some of the pairs.

    Attributes:
        queries: Rows of a ``Catalogue``.
        candidates: As many rows again.

    Example:
        >>> pairs = coverfuse.Pairs(np.array([0, 0]), np.array([1, 2]))
    """

    queries: np.ndarray
    candidates: np.ndarray

    @classmethod
    def of(cls, table: pd.DataFrame) -> "Pairs":
        """The pairs of a ``table`` that has rows for ids."""
        return cls(table["query"].to_numpy(), table["candidate"].to_numpy())

    @classmethod
    def product(cls, queries: np.ndarray, candidates: np.ndarray) -> "Pairs":
        """Each of the ``queries`` with all of the ``candidates``."""
        return cls(np.repeat(queries, len(candidates)), np.tile(candidates, len(queries)))

    @classmethod
    def from_keys(cls, keys: np.ndarray) -> "Pairs":
        """The pairs that have these ``keys``."""
        return cls(keys >> _ROW_BITS, keys & (2**_ROW_BITS - 1))

    @classmethod
    def union(cls, parts: Iterable["Pairs"]) -> "Pairs":
        """The pairs of all ``parts``, in order: each once, and no track with itself."""
        keys = np.sort(np.concatenate([np.zeros(0, np.int64), *(part.keys() for part in parts)]))
        return cls.from_keys(keys[np.diff(keys, prepend=-1) > 0]).without_self()

    def __len__(self) -> int:
        return len(self.queries)

    def __getitem__(self, which: np.ndarray | slice) -> "Pairs":
        return Pairs(self.queries[which], self.candidates[which])

    def keys(self) -> np.ndarray:
        """One integer for each pair. They sort by query, and then by candidate."""
        return (self.queries.astype(np.int64) << _ROW_BITS) + self.candidates

    def rows(self) -> np.ndarray:
        """The tracks that take part, in order."""
        return np.flatnonzero(np.bincount(np.concatenate([self.queries, self.candidates])))

    def has_repeats(self) -> bool:
        """Whether any pair is there twice."""
        width = int(self.candidates.max(initial=0)) + 1
        narrow = np.min_scalar_type(width * (int(self.queries.max(initial=0)) + 1))  # which sorts faster than keys
        keys = self.queries.astype(narrow) * narrow.type(width) + self.candidates.astype(narrow)
        keys.sort()
        return bool((keys[1:] == keys[:-1]).any())

    def swapped(self) -> "Pairs":
        """The candidates as queries."""
        return Pairs(self.candidates, self.queries)

    def unordered(self) -> "Pairs":
        """Each pair with its lower row first."""
        return Pairs(np.minimum(self.queries, self.candidates), np.maximum(self.queries, self.candidates))

    def without_self(self) -> "Pairs":
        """The pairs of two different tracks."""
        return self[self.queries != self.candidates]

    def batches(self, size: int) -> Iterator["Pairs"]:
        """About ``size`` pairs at a time, of pairs that are sorted by query. No query's list is cut."""
        cuts = np.searchsorted(self.queries, self.queries[::size])
        edges = np.unique([*cuts, len(self)])
        return (self[start:end] for start, end in itertools.pairwise(edges))
