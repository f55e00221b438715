"""Finding a query's neighbours in an index: by USearch for vectors, and by postings for bags of terms.

The search for vectors is exhaustive, over bytes. A graph would miss neighbours, and would save little
beside the scoring that follows, short of millions of tracks.
"""

from collections.abc import Iterator
from dataclasses import fields

import numpy as np
import pandas as pd
import usearch.index

from coverfuse.errors import InputError
from coverfuse.features.bags import Postings
from coverfuse.features.base import Scorer
from coverfuse.features.collection import Arrays
from coverfuse.features.scorers import Dense, TfIdf
from coverfuse.indexing.index import FINGERPRINT, Index, fingerprints
from coverfuse.indexing.jobs import IndexedJob, newcomers
from coverfuse.indexing.segments import Segment
from coverfuse.io.tracks import CONTENT, find_queries
from coverfuse.job import check_pair_limit
from coverfuse.labels import is_query
from coverfuse.options import Options
from coverfuse.shortlist import shortlist
from coverfuse.store import Store
from coverfuse.workers import Threads

_QUERIES_AT_ONCE = 16


def searched_arrays(job: IndexedJob, rows: np.ndarray) -> Arrays:
    """What a segment of these rows of the job is searched by."""
    arrays: Arrays = {}
    for name, scorer in _searchers(job):
        kept = rows[scorer.present[rows]]
        parts = (
            vars(Postings.of(scorer.bags[kept]))
            if isinstance(scorer, TfIdf)
            else {"vectors": _bytes(scorer.vectors[kept])}
        )
        arrays |= {f"{name}@{part}": array for part, array in parts.items()}
        arrays[f"{name}@rows"] = np.flatnonzero(scorer.present[rows])
    return arrays


def query_jobs(
    index: Index, queries: pd.DataFrame, options: Options, depth: int | None, usual: list[str] | None
) -> Iterator[IndexedJob]:
    """For a few queries at a time, the job that scores their shortlists."""
    queries, members = _find_members(
        index, queries[is_query(queries)].reset_index(drop=True), Store(options.get("store"))
    )
    check_pair_limit(len(queries), index.size, depth)
    new = newcomers(index, queries, options, usual)
    rows = np.where(members >= 0, members, index.size + np.arange(len(queries)))
    catalogue, answered = np.append(index.live, np.zeros(len(queries), bool)), False
    for start in range(0, len(rows), _QUERIES_AT_ONCE):
        asked = np.sort(rows[start : start + _QUERIES_AT_ONCE])
        asking = IndexedJob(index, new, asked)
        usable = asking.usable()[asking.rows.searchsorted(asked)] | ~np.isin(asked - index.size, list(new.skipped))
        searchers = [_Searcher(asking, name, scorer, depth or 0) for name, scorer in _searchers(asking)]
        pairs = shortlist(searchers, asked[usable], catalogue, depth)
        if len(pairs[0]):
            answered = True
            yield IndexedJob(index, new, np.concatenate(pairs), pairs)
    if not answered:
        raise InputError("ranking needs a query and at least one other track to compare it with")


def _find_members(index: Index, queries: pd.DataFrame, store: Store) -> tuple[pd.DataFrame, np.ndarray]:
    """Each query's row in the index, or -1; and the queries without the content that the index has already."""
    rows = index.rows_with("id", queries["id"])
    indexed = index.tracks(rows)
    same = pd.Index(indexed[FINGERPRINT]).get_indexer(fingerprints(queries, store))  # also for chroma as arrays
    members = np.append(rows, -1)[np.maximum(same, find_queries(indexed, queries))]
    return queries.assign(**{c: queries[c].mask(members >= 0) for c in queries.columns.intersection(CONTENT)}), members


def _searchers(job: IndexedJob) -> list[tuple[str, Dense | TfIdf]]:
    return [
        (f"{modality}.{scorer.features[0].name}", scorer)
        for modality, scorers in job.scorers.items()
        for scorer in scorers
        if isinstance(scorer, Dense | TfIdf)
    ]


class _Searcher(Scorer):
    """A scorer of the queries' job, made to search the whole index."""

    def __init__(self, job: IndexedJob, name: str, scorer: Dense | TfIdf, depth: int):
        self.job, self.name, self.scorer, self.reach = job, name, scorer, scorer.reach
        self.wanted = round(depth * scorer.reach) + 1  # a query may find itself
        self.present = np.ones(job.index.size + len(job.new.collection), bool)
        self.present[job.rows] = scorer.present

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self.scorer.score(self.job.rows.searchsorted(queries), self.job.rows.searchsorted(candidates))

    def search(self, queries: np.ndarray) -> np.ndarray:
        index, queries = self.job.index, self.job.rows.searchsorted(queries)
        similarity = np.full((len(queries), len(self.present)), np.nan, np.float32)

        def search_segment(number: int) -> None:
            segment = index.segments[number]
            if len(rows := index.starts[number] + segment.arrays.get(f"{self.name}@rows", np.zeros(0, int))):
                similarity[:, rows] = self._cosines(segment, queries, len(rows), int((~index.live[rows]).sum()))

        list(Threads(self.job.settings.jobs).map(search_segment, range(len(index.segments)), "searching"))
        return similarity

    def _cosines(self, segment: Segment, queries: np.ndarray, size: int, replaced: int) -> np.ndarray:
        """With a segment's ``size`` searchable tracks; NaN for those that are far."""
        if isinstance(self.scorer, TfIdf):
            postings = Postings(*(segment.arrays[f"{self.name}@{part.name}"] for part in fields(Postings)))
            return postings.cosines(self.scorer.bags[queries], size)
        probes, vectors = _bytes(self.scorer.probes(queries)), segment.arrays[f"{self.name}@vectors"]
        count, cosine = min(self.wanted + replaced, size), usearch.index.MetricKind.Cos
        found = usearch.index.search(vectors, probes.reshape(-1, probes.shape[2]), count, cosine, exact=True, threads=1)
        cosines = np.full((len(queries), size), np.nan, np.float32)
        owners = np.tile(np.arange(len(queries)), len(probes)).repeat(count)
        np.fmax.at(cosines, (owners, found.keys.ravel().astype(int)), 1 - found.distances.ravel())
        return cosines


def _bytes(vectors: np.ndarray) -> np.ndarray:
    """Each vector scaled to fill a signed byte, which keeps its direction."""
    return np.round(127 * vectors / np.abs(vectors).max(-1, keepdims=True).clip(1e-9)).astype(np.int8)
