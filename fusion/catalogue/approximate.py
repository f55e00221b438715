"""Search whose time hardly grows with the catalogue: USearch's graph (HNSW) for vectors, and pruned postings for bags.

Both know a track by its serial. They hold the index's segments up to some serial, and later ones are searched exactly.
"""

import threading
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from scipy import sparse

from coverfuse.features.arrays import Arrays
from coverfuse.features.bags import Postings
from coverfuse.features.base import Scorer
from coverfuse.io.segments import Segment, Segments

EXACT = 20_000  # tracks: an index of so many, or so many new ones, are searched exactly
LONGEST_POSTINGS = 2000  # tracks for each term: those in which it weighs most
_MOST_POSTINGS = 200_000  # read for one query, whose heaviest terms go first
_MOST_DEAD = 0.1  # the share of its tracks that may have been replaced before it is made anew
_GRAPH: dict[str, Any] = {"metric": "cos", "dtype": "i8", "connectivity": 16, "expansion_add": 64}
_WIDER_FROM = 100_000  # tracks: a larger graph misses more, so its search looks further
_SEGMENTS_AT_ONCE = 5


@dataclass(frozen=True, eq=False)
class Approximate:
    """``arrays`` has ``feature@graph`` or the parts of a feature's postings, and the ``serials`` that they hold."""

    arrays: Arrays = field(default_factory=dict)
    _graphs: dict[str, Any] = field(default_factory=dict)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    @property
    def serials(self) -> np.ndarray:
        """The serials of the tracks that it holds, in rising order."""
        return self.arrays.get("serials", np.zeros(0, int))

    def holds(self, feature: str, segment: Segment) -> bool:
        """Return whether it can search all of a segment's tracks by a feature."""
        is_known = f"{feature}@graph" in self.arrays or f"{feature}@keys" in self.arrays
        return is_known and segment.serials[-1] <= self.serials[-1]

    def nearest(
        self, feature: str, scorer: Scorer, queries: np.ndarray, count: int, jobs: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield for each query the serials and similarities of about ``count`` tracks."""
        count = round(count * (1 + _MOST_DEAD)) + 1
        if f"{feature}@graph" in self.arrays:
            effort = max(1, len(self.serials) / _WIDER_FROM) ** (1 / 3)
            for probes in np.swapaxes(scorer.byte_probes(queries), 0, 1):  # type: ignore[attr-defined]
                with self._lock:  # a graph has one set of buffers for each of its threads
                    self._graph(feature).expansion_search = round(count * effort)
                    matches = self._graph(feature).search(np.ascontiguousarray(probes), count, threads=jobs)
                filled = np.arange(matches.keys.shape[-1]) < np.reshape(getattr(matches, "counts", count), (-1, 1))
                yield np.atleast_2d(matches.keys)[filled].astype(int), 1 - np.atleast_2d(matches.distances)[filled]
        elif f"{feature}@keys" in self.arrays:
            for bag in scorer.bags[queries]:  # type: ignore[attr-defined]
                yield self._postings(feature).partial_cosines(bag.indices, bag.data, _MOST_POSTINGS)

    def refreshed(self, segments: Segments, jobs: int) -> "Approximate":
        """Return search structures for these segments: itself, unless it lacks many tracks or has many dead ones."""
        live = segments.serials[segments.live]
        held = self.serials
        if len(live) <= EXACT:
            return Approximate() if self.arrays else self
        if len(held) and np.isin(held, live).mean() < 1 - _MOST_DEAD:
            return Approximate().refreshed(segments, jobs)
        new = live[live > held.max(initial=-1)]
        if len(held) and len(new) <= EXACT / 2:
            return self
        new_parts = [part for part in segments.parts if part.serials[-1] >= new[0]]
        arrays = {"serials": np.append(held, new)}
        for feature in dict.fromkeys(name for part in segments.parts for name in part.searchable()):
            saved = []  # for each new segment, its search arrays and the serials of the tracks in them
            for part in new_parts:
                searched = part.searched(feature)
                if searched:
                    saved.append((searched, part.serials[searched["rows"]]))
            saved_names = saved[0][0] if saved else {}
            if f"{feature}@graph" in self.arrays or "vectors" in saved_names:
                arrays[f"{feature}@graph"] = self._grown_graph(feature, saved, new, jobs)
            elif f"{feature}@keys" in self.arrays or "keys" in saved_names:
                postings = self._grown_postings(feature, saved, new)
                arrays |= {f"{feature}@{name}": array for name, array in vars(postings).items()}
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
        graph: Any
        if before is None:
            dimensions = saved[0][0]["vectors"].shape[1]
            graph = Index(ndim=dimensions, **_GRAPH)
        else:
            graph = Index.restore(before.data)  # type: ignore[arg-type]
        graph.expansion_add = _GRAPH["expansion_add"]
        for searched, serials in saved:
            is_new = np.isin(serials, new)
            if is_new.any():
                graph.add(serials[is_new], searched["vectors"][is_new], threads=jobs)
        return np.frombuffer(graph.save(), np.uint8)

    def _grown_postings(self, feature: str, saved: Sequence[tuple[Arrays, np.ndarray]], new: np.ndarray) -> Postings:
        joined = [self._postings(feature)] if f"{feature}@keys" in self.arrays else []
        for start in range(0, len(saved), _SEGMENTS_AT_ONCE):
            for searched, serials in saved[start : start + _SEGMENTS_AT_ONCE]:
                weights = searched["weights"] * np.isin(serials, new)[searched["tracks"]]
                tracks = serials.astype(np.int32)[searched["tracks"]]
                joined.append(Postings(searched["keys"], searched["starts"], tracks, weights))
            joined = [_pruned(joined, int(new[-1]) + 1)]
        return joined[0]


def _pruned(parts: Sequence[Postings], size: int) -> Postings:
    """Join postings, and keep for each term only the tracks in which it weighs most."""
    keys = np.unique(np.concatenate([part.keys for part in parts]))
    terms = np.concatenate(
        [keys.searchsorted(part.keys).astype(np.int32).repeat(np.diff(part.starts)) for part in parts]
    )
    tracks, weights = (np.concatenate([getattr(part, name) for part in parts]) for name in ("tracks", "weights"))
    joined = sparse.csr_array((weights, (terms, tracks)), (len(keys), size))
    for term in np.flatnonzero(np.diff(joined.indptr) > LONGEST_POSTINGS):
        term_weights = joined.data[joined.indptr[term] : joined.indptr[term + 1]]
        term_weights[np.argpartition(term_weights, -LONGEST_POSTINGS)[:-LONGEST_POSTINGS]] = 0
    joined.eliminate_zeros()
    return Postings(keys, joined.indptr, joined.indices, joined.data)
