"""Scoring pairs into a candidates table: every feature, its context, and each modality's summary."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from coverfuse.context import SAMPLE_SIZE, Context, ListContext, Reference, summarise
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Scorer
from coverfuse.outside import Lists
from coverfuse.threads import in_parallel

_CHUNK = 2048  # pairs
_COSTLY_DEPTH = 10  # a costly scorer sees this many of each query's best candidates
_NEIGHBOUR_DEPTH = 40  # this many of each query's best candidates are tried by way of its anchors


class ScorerInContext:
    """A scorer that computes no pair twice, and knows how each track scores against the sample."""

    def __init__(self, modality: str, scorer: Scorer, sample: np.ndarray, jobs: int):
        self.scorer, self.jobs, self.size = scorer, jobs, len(scorer.present)
        self.weights = {f"{modality}.{feature.name}": feature.weight for feature in scorer.features}
        self.keys, self.known = np.zeros(0, np.int64), np.zeros((0, len(self.weights)), np.float32)
        self.contexts: list[Context]
        if isinstance(scorer, Lists):
            queries, candidates = scorer.listed
            self.contexts = [
                ListContext(queries, candidates, s, self.size) for s in scorer.score(queries, candidates).T
            ]
        else:
            self.contexts = self._against(sample[scorer.present[sample]][: 0 if scorer.costly else SAMPLE_SIZE])

    def columns(
        self, queries: np.ndarray, candidates: np.ndarray, wanted: np.ndarray | bool = True
    ) -> dict[str, np.ndarray]:
        """Each feature and its context for these pairs; NaN where a pair is not ``wanted``."""
        columns: dict[str, np.ndarray] = {}
        for name, context, scores in zip(
            self.weights, self.contexts, self._scores(queries, candidates, wanted).T, strict=True
        ):
            columns |= context.columns(name, queries, candidates, scores)
        return columns

    def _against(self, sample: np.ndarray) -> list[Context]:
        tracks, others = np.repeat(np.arange(self.size), len(sample)), np.tile(sample, self.size)
        forward = self._scores(tracks, others, tracks != others)
        backward = None if self.scorer.symmetric else self._scores(others, tracks, tracks != others)
        contexts = []
        for number, feature in enumerate(self.scorer.features):
            by_query = Reference(tracks, forward[:, number], self.size)
            by_candidate = by_query if backward is None else Reference(tracks, backward[:, number], self.size)
            contexts.append(Context(by_query, by_candidate, by_query.pooled(sample, feature.typical)))
        return contexts

    def _scores(self, queries: np.ndarray, candidates: np.ndarray, wanted: np.ndarray | bool) -> np.ndarray:
        wanted = wanted & self.scorer.present[queries] & self.scorer.present[candidates]
        queries, candidates = queries[wanted], candidates[wanted]
        scores = np.full((len(wanted), len(self.weights)), np.nan, np.float32)
        if isinstance(self.scorer, Lists):
            scores[wanted] = self.scorer.score(queries, candidates)
            return scores
        if self.scorer.symmetric:
            queries, candidates = np.minimum(queries, candidates), np.maximum(queries, candidates)
        keys, places = np.unique(queries.astype(np.int64) * self.size + candidates, return_inverse=True)
        self._learn(np.setdiff1d(keys, self.keys, assume_unique=True))
        scores[wanted] = self.known[np.searchsorted(self.keys, keys)][places]
        return scores

    def _learn(self, keys: np.ndarray) -> None:
        if not len(keys):
            return
        chunks = [np.divmod(keys[start : start + _CHUNK], self.size) for start in range(0, len(keys), _CHUNK)]
        jobs = 1 if self.scorer.costly else self.jobs
        with threadpool_limits(1, "blas"):  # the threads are ours already
            scores = in_parallel(lambda pairs: self.scorer.score(*pairs), chunks, jobs, next(iter(self.weights)))
        places = np.searchsorted(self.keys, keys)
        self.keys = np.insert(self.keys, places, keys)
        self.known = np.insert(self.known, places, np.concatenate(scores).reshape(len(keys), -1), axis=0)


class Scoring:
    """All of a job's modalities, ready to score pairs of its tracks."""

    def __init__(self, scorers: Mapping[str, Sequence[Scorer]], sample: np.ndarray, jobs: int):
        self.modalities = {
            name: [ScorerInContext(name, scorer, sample, jobs) for scorer in own] for name, own in scorers.items()
        }

    def table(self, queries: np.ndarray, candidates: np.ndarray, *, anchors: int) -> pd.DataFrame:
        """The candidates table of these pairs, with row numbers for ids.

        ``m@neighbours`` is how much better a pair looks by way of the query's ``anchors`` best matches.
        """
        columns = {"query": queries, "candidate": candidates}
        for name in self.modalities:
            columns |= self._modality(name, queries, candidates, costly=True)
            summary = columns[f"{name}@summary"]
            columns[f"{name}@neighbours"] = self._by_neighbours(name, queries, candidates, summary, anchors)
        return pd.DataFrame(columns, copy=False)

    def _modality(
        self, name: str, queries: np.ndarray, candidates: np.ndarray, *, costly: bool
    ) -> dict[str, np.ndarray]:
        columns: dict[str, np.ndarray] = {}
        weights: dict[str, float] = {}
        for scorer in sorted(self.modalities[name], key=lambda scorer: scorer.scorer.costly):
            if not scorer.scorer.costly:
                columns |= scorer.columns(queries, candidates)
            elif costly:
                best = ranks_within(queries, summarise(columns, weights)) <= _COSTLY_DEPTH
                columns |= scorer.columns(queries, candidates, best)
            else:
                continue
            weights |= scorer.weights
        return columns | {f"{name}@summary": summarise(columns, weights)}

    def _by_neighbours(
        self, name: str, queries: np.ndarray, candidates: np.ndarray, summary: np.ndarray, count: int
    ) -> np.ndarray:
        """A cover of my cover: a chain through a best match is as strong as its weaker link."""
        gains = np.where(np.isnan(summary), summary, 0)
        if not count:
            return gains
        ranks = ranks_within(queries, summary)
        for anchor_rank in range(1, count + 1):
            anchor_of = np.zeros(queries.max() + 1, int)
            anchor_of[queries[ranks == anchor_rank]] = np.flatnonzero(ranks == anchor_rank)
            rows = np.flatnonzero((ranks > anchor_rank) & (ranks <= _NEIGHBOUR_DEPTH) & ~np.isnan(summary))
            anchors = anchor_of[queries[rows]]
            onward = self._modality(name, candidates[anchors], candidates[rows], costly=False)[f"{name}@summary"]
            gains[rows] = np.fmax(gains[rows], np.minimum(summary[anchors], onward) - summary[rows])
        return gains
