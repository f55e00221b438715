"""Scoring pairs into a candidates table: every feature, its context, and each modality's summary."""

import functools
from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass

import numpy as np
import pandas as pd
from threadpoolctl import ThreadpoolController

from coverfuse.context import SAMPLE_SIZE, Context, ListContext, Reference, summarise
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Scorer
from coverfuse.features.collection import Workers
from coverfuse.outside import Lists, System
from coverfuse.workers import Threads

_CHUNK = 2048  # pairs
_COSTLY_DEPTH = 10  # a costly scorer sees this many of each query's best candidates
_SLOW_DEPTH, _SLOW_SAMPLE = 20, 12  # and a slow one, in a large catalogue, this many, and this much of the sample
_AGREEMENT = 0.5  # the share of the other features' z-score that such a scorer is expected to give the rest
_NEIGHBOUR_DEPTH = 40  # this many of each query's best candidates are tried by way of its anchors


@dataclass(frozen=True)
class Plan:
    """What a job's scorers have in common."""

    sample: np.ndarray  # the rows that give context
    needed: np.ndarray  # the rows that get it
    known: Callable[[str], Sequence[np.ndarray | None]]  # by feature, the first rows' scores against the sample
    thrifty: bool  # whether the catalogue is large
    workers: Workers
    jobs: int


class ScorerInContext:
    """A scorer that computes no pair twice, and knows how each track scores against the sample."""

    def __init__(self, modality: str, scorer: Scorer, plan: Plan):
        self.scorer, self.jobs, self.size = scorer, plan.jobs, len(scorer.present)
        self.workers = Threads(plan.jobs) if isinstance(scorer, System) else plan.workers  # looking up stays here
        self.weights = {f"{modality}.{feature.name}": feature.weight for feature in scorer.features}
        self.name = next(iter(self.weights))
        self.keys, self.known = np.zeros(0, np.int64), np.zeros((0, len(self.weights)), np.float32)
        self._score_chunk = functools.partial(_score_pairs, scorer)
        slow = scorer.slow and plan.thrifty
        self.depth = _COSTLY_DEPTH if scorer.costly else _SLOW_DEPTH if slow else None
        self.contexts: list[Context]
        if isinstance(scorer, Lists):
            queries, candidates = scorer.listed
            self.contexts = [
                ListContext(queries, candidates, s, self.size) for s in scorer.score(queries, candidates).T
            ]
        else:
            count = 0 if scorer.costly else _SLOW_SAMPLE if slow else SAMPLE_SIZE
            sample = plan.sample[scorer.present[plan.sample]][:count]
            self.against_sample = self._against(sample, np.union1d(plan.needed, sample), plan.known(self.name))
            self.contexts = [self._context(number, sample) for number in range(len(self.weights))]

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

    def _against(self, sample: np.ndarray, needed: np.ndarray, known: Sequence[np.ndarray | None]) -> np.ndarray:
        """(tracks, sample, sides, features): each needed track's scores as the query and, if other, the candidate."""
        shape = (self.size, len(sample), 2 - self.scorer.symmetric, len(self.weights))
        scores, rows = np.full(shape, np.nan, np.float32), [row for row, own in enumerate(known) if own is not None]
        for row in rows:
            scores[row] = known[row]
        missing = np.setdiff1d(needed, rows)
        tracks, others = np.repeat(missing, len(sample)), np.tile(sample, len(missing))
        for side, pairs in enumerate([(tracks, others), (others, tracks)][: shape[2]]):
            scores[missing, :, side] = self._scores(*pairs, tracks != others).reshape(len(missing), *shape[1::2])
        return scores

    def _context(self, number: int, sample: np.ndarray) -> Context:
        tracks = np.repeat(np.arange(self.size), len(sample))
        sides = [
            Reference(tracks, side.ravel(), self.size) for side in np.moveaxis(self.against_sample[..., number], 2, 0)
        ]
        return Context(sides[0], sides[-1], sides[0].pooled(sample, self.scorer.features[number].typical))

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
        step = min(_CHUNK, max(64, -(-len(keys) // self.jobs)))
        chunks = [np.divmod(keys[start : start + step], self.size) for start in range(0, len(keys), step)]
        scores = list(self.workers.map(self._score_chunk, chunks, self.name, network=self.scorer.costly))
        places = np.searchsorted(self.keys, keys)
        self.keys = np.insert(self.keys, places, keys)
        self.known = np.insert(self.known, places, np.concatenate(scores).reshape(len(keys), -1), axis=0)


def _score_pairs(scorer: Scorer, pairs: tuple[np.ndarray, np.ndarray]) -> np.ndarray:
    return scorer.score(*pairs)


class Scoring:
    """All of a job's modalities, ready to score pairs of its tracks."""

    def __init__(self, scorers: Mapping[str, Sequence[Scorer]], plan: Plan):
        self.libraries = ThreadpoolController()
        with self._one_blas_thread():
            self.modalities = {
                name: [ScorerInContext(name, scorer, plan) for scorer in sorted(own, key=lambda s: (s.costly, s.slow))]
                for name, own in scorers.items()
            }

    def _one_blas_thread(self) -> AbstractContextManager:
        return self.libraries.limit(limits=1, user_api="blas")  # the threads are ours already

    def against_sample(self) -> dict[str, np.ndarray]:
        """What a later ``Plan`` can be told is ``known``."""
        return {scorer.name: scorer.against_sample for scorers in self.modalities.values() for scorer in scorers}

    def table(self, queries: np.ndarray, candidates: np.ndarray, *, anchors: int) -> pd.DataFrame:
        """The candidates table of these pairs, with row numbers for ids.

        ``m@neighbours`` is how much better a pair looks by way of the query's ``anchors`` best matches.
        """
        columns = {"query": queries, "candidate": candidates}
        with self._one_blas_thread():
            for name in self.modalities:
                columns |= self._modality(name, queries, candidates, lists=True)
                summary = columns[f"{name}@summary"]
                columns[f"{name}@neighbours"] = self._by_neighbours(name, queries, candidates, summary, anchors)
        return pd.DataFrame(columns, copy=False)

    def _modality(
        self, name: str, queries: np.ndarray, candidates: np.ndarray, *, lists: bool
    ) -> dict[str, np.ndarray]:
        """A scorer with a ``depth`` takes part only if the pairs are the queries' ``lists``."""
        columns: dict[str, np.ndarray] = {}
        weights: dict[str, float] = {}
        discount = np.ones(len(queries), np.float32)  # so that no pair gains by having been passed over
        for scorer in self.modalities[name]:
            best = np.full(len(queries), scorer.depth is None)
            if scorer.depth and lists:
                best = ranks_within(queries, summarise(columns, weights) if weights else discount) <= scorer.depth
            columns |= scorer.columns(queries, candidates, best)
            weights |= scorer.weights
            discount[~best] *= 1 - (1 - _AGREEMENT) * sum(scorer.weights.values()) / sum(weights.values())
        return columns | {f"{name}@summary": summarise(columns, weights) * discount}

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
            onward = self._modality(name, candidates[anchors], candidates[rows], lists=False)[f"{name}@summary"]
            gains[rows] = np.fmax(gains[rows], np.minimum(summary[anchors], onward) - summary[rows])
        return gains
