"""Search whose time hardly grows with the catalogue: USearch's graph (HNSW) for vectors, and pruned postings for bags.

Both know a track by its serial. They hold the index's segments up to some serial, and later ones are searched exactly.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

import numpy as np
from scipy import sparse

from coverfuse.features.arrays import Arrays
from coverfuse.features.bags import Postings
from coverfuse.features.base import Scorer
from coverfuse.io.segments import Segment, Segments

EXACT = 20_000  # tracks: an index of so many, or so many new ones, are searched exactly
LONGEST_POSTINGS = 2000  # tracks for each term: those in which it weighs most
_MOST_POSTINGS = 200_000  # read for one query, whose heaviest terms go first
_MOST_DEAD = 0.1
_GRAPH: dict[str, Any] = {"metric": "cos", "dtype": "i8", "connectivity": 16, "expansion_add": 64}
_WIDER_FROM = 100_000  # tracks: a larger graph misses more, so its search looks further
_SEGMENTS_AT_ONCE = 5


@dataclass(frozen=True, eq=False)
class Approximate:
    """``arrays`` has ``feature@graph`` or the parts of a feature's postings, and the ``serials`` that they hold."""

    arrays: Arrays = field(default_factory=dict)
    _graphs: dict[str, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)
    _last: ClassVar[list["Approximate"]] = []

    @classmethod
    def of(cls, arrays: Arrays) -> "Approximate":
        """The same for the same arrays, so that their graphs stay open from one call to the next."""
        found = next((known for known in cls._last if known.arrays is arrays), None) or cls(arrays)
        cls._last[:] = [found]
        return found

    def holds(self, feature: str, segment: Segment) -> bool:
        is_known = f"{feature}@graph" in self.arrays or f"{feature}@keys" in self.arrays
        return is_known and segment.serials[-1] <= self.arrays["serials"][-1]

    def nearest(
        self, feature: str, scorer: Scorer, queries: np.ndarray, count: int, jobs: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each query, the serials and similarities of about ``count`` tracks."""
        count = round(count * (1 + _MOST_DEAD)) + 1
        if f"{feature}@graph" in self.arrays:
            effort = max(1, len(self.arrays["serials"]) / _WIDER_FROM) ** (1 / 3)
            for probes in np.swapaxes(scorer.byte_probes(queries), 0, 1):  # type: ignore[attr-defined]
                with self._lock:  # a graph has one set of buffers for each of its threads
                    self._graph(feature).expansion_search = round(count * effort)
                    found = self._graph(feature).search(np.ascontiguousarray(probes), count, threads=jobs)
                filled = np.arange(found.keys.shape[-1]) < np.reshape(getattr(found, "counts", count), (-1, 1))
                yield np.atleast_2d(found.keys)[filled].astype(int), 1 - np.atleast_2d(found.distances)[filled]
        elif f"{feature}@keys" in self.arrays:
            for bag in scorer.bags[queries]:  # type: ignore[attr-defined]
                yield self._postings(feature).some_cosines(bag.indices, bag.data, _MOST_POSTINGS)

    def refreshed(self, segments: Segments, jobs: int) -> "Approximate":
        """For these segments: itself, unless they have many tracks that it lacks or it has many that are gone."""
        live, held = segments.serials[segments.live], self.arrays.get("serials", np.zeros(0, int))
        if len(live) <= EXACT:
            return Approximate() if self.arrays else self
        if len(held) and np.isin(held, live).mean() < 1 - _MOST_DEAD:
            return Approximate().refreshed(segments, jobs)
        new = live[live > held.max(initial=-1)]
        if len(held) and len(new) <= EXACT / 2:
            return self
        parts, arrays = (
            [part for part in segments.parts if part.serials[-1] >= new[0]],
            {"serials": np.append(held, new)},
        )
        for feature in dict.fromkeys(name for part in segments.parts for name in part.searchable()):
            saved = [(own, part.serials[own["rows"]]) for part in parts if (own := part.searched(feature))]
            if f"{feature}@graph" in self.arrays or (saved and "vectors" in saved[0][0]):
                arrays[f"{feature}@graph"] = self._grown_graph(feature, saved, new, jobs)
            elif f"{feature}@keys" in self.arrays or (saved and "keys" in saved[0][0]):
                arrays |= {
                    f"{feature}@{part}": own for part, own in vars(self._grown_postings(feature, saved, new)).items()
                }
        return Approximate(arrays)

    def _graph(self, feature: str) -> Any:
        from usearch.index import Index

        if feature not in self._graphs:
            self._graphs[feature] = Index.restore(
                self.arrays[f"{feature}@graph"].data, view=True, enable_key_lookups=False
            )
        return self._graphs[feature]

    def _postings(self, feature: str) -> Postings:
        return Postings(*(self.arrays[f"{feature}@{part}"] for part in Postings.__annotations__))

    def _grown_graph(
        self, feature: str, saved: Sequence[tuple[Arrays, np.ndarray]], new: np.ndarray, jobs: int
    ) -> np.ndarray:
        from usearch.index import Index

        before = self.arrays.get(f"{feature}@graph")
        graph: Any = (
            Index(ndim=saved[0][0]["vectors"].shape[1], **_GRAPH) if before is None else Index.restore(before.data)
        )  # type: ignore[arg-type]
        graph.expansion_add = _GRAPH["expansion_add"]
        for own, serials in saved:
            if (wanted := np.isin(serials, new)).any():
                graph.add(serials[wanted], own["vectors"][wanted], threads=jobs)
        return np.frombuffer(graph.save(), np.uint8)

    def _grown_postings(self, feature: str, saved: Sequence[tuple[Arrays, np.ndarray]], new: np.ndarray) -> Postings:
        joined = [self._postings(feature)] if f"{feature}@keys" in self.arrays else []
        for start in range(0, len(saved), _SEGMENTS_AT_ONCE):
            for own, serials in saved[start : start + _SEGMENTS_AT_ONCE]:
                weights = own["weights"] * np.isin(serials, new)[own["tracks"]]
                joined.append(Postings(own["keys"], own["starts"], serials.astype(np.int32)[own["tracks"]], weights))
            joined = [_pruned(joined, int(new[-1]) + 1)]
        return joined[0]


def _pruned(parts: Sequence[Postings], size: int) -> Postings:
    """The postings joined, with only each term's heaviest."""
    keys = np.unique(np.concatenate([part.keys for part in parts]))
    terms = np.concatenate(
        [keys.searchsorted(part.keys).astype(np.int32).repeat(np.diff(part.starts)) for part in parts]
    )
    tracks, weights = (np.concatenate([getattr(part, name) for part in parts]) for name in ("tracks", "weights"))
    joined = sparse.csr_array((weights, (terms, tracks)), (len(keys), size))
    for term in np.flatnonzero(np.diff(joined.indptr) > LONGEST_POSTINGS):
        own = joined.data[joined.indptr[term] : joined.indptr[term + 1]]
        own[np.argpartition(own, -LONGEST_POSTINGS)[:-LONGEST_POSTINGS]] = 0
    joined.eliminate_zeros()
    return Postings(keys, joined.indptr, joined.indices, joined.data)
