"""Scoring pairs into a candidates table: every feature, its normalised forms, and each modality's summary."""

import functools
from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.data.manifest import by_column
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Lists, System
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.resources import Resources
from coverfuse.indexing.catalogue import Catalogue, View
from coverfuse.io.schema import derived_column, summary_column
from coverfuse.ranking.normalisation import COHORT_SIZE, Normaliser
from coverfuse.ranking.summary import summarise
from coverfuse.runtime.workers import ONE_BLAS_THREAD, Threads

_CHUNK = 2048  # pairs
_COSTS = ("quick", "slow", "costly")  # the order in which scorers run
# By cost: how many of each query's best candidates a scorer sees, and how much of the cohort.
_DEPTHS = {"quick": None, "slow": 20, "costly": 10}
_COHORTS = {"quick": COHORT_SIZE, "slow": 12, "costly": 0}
_ANCHORS = 2  # a query's best matches, whose own matches are evidence too
_NEIGHBOUR_DEPTH = 40  # this many of each query's best candidates are tried by way of its anchors
Columns = dict[str, np.ndarray]


class PairScores:
    """A scorer's scores, computed on the workers, and for no pair twice."""

    def __init__(self, name: str, scorer: Scorer, resources: Resources):
        self.name, self.scorer, self.jobs = name, scorer, resources.settings.jobs
        self.workers = Threads(self.jobs) if isinstance(scorer, System) else resources.workers  # looking up stays here
        self.work = functools.partial(_score_pairs, scorer)
        self.keys, self.known = np.zeros(0, np.int64), np.zeros((0, len(scorer.features)), np.float32)

    def __call__(self, pairs: Pairs, wanted: np.ndarray | bool = True) -> np.ndarray:
        """(pairs, features), with NaN where a pair is not ``wanted`` or cannot be compared."""
        wanted = wanted & self.scorer.present[pairs.queries] & self.scorer.present[pairs.candidates]
        scores = np.full((len(pairs), len(self.scorer.features)), np.nan, np.float32)
        if isinstance(self.scorer, Lists):
            scores[wanted] = self.work(pairs[wanted])
            return scores
        asked = pairs[wanted].unordered() if self.scorer.symmetric else pairs[wanted]
        keys, places = np.unique(asked.keys(), return_inverse=True)
        self._compute(np.setdiff1d(keys, self.keys, assume_unique=True))
        scores[wanted] = self.known[np.searchsorted(self.keys, keys)][places]
        return scores

    def _compute(self, keys: np.ndarray) -> None:
        if not len(keys):
            return
        step = min(_CHUNK, max(64, -(-len(keys) // self.jobs)))
        chunks = [Pairs.from_keys(keys[start : start + step]) for start in range(0, len(keys), step)]
        network = self.scorer.features[0].cost == "costly"
        scores = np.concatenate(list(self.workers.map(self.work, chunks, self.name, network=network)))
        places = np.searchsorted(self.keys, keys)
        self.keys = np.insert(self.keys, places, keys)
        self.known = np.insert(self.known, places, scores.reshape(len(keys), -1), axis=0)


def _score_pairs(scorer: Scorer, pairs: Pairs) -> np.ndarray:
    return scorer.score(pairs.queries, pairs.candidates)


class NormalisedScorer:
    """A scorer that knows how the ``needed`` positions of a view score against the cohort."""

    def __init__(
        self, scorer: Scorer, features: Mapping[str, Feature], catalogue: Catalogue, view: View, needed: np.ndarray
    ):
        self.features, self.scores = features, PairScores(next(iter(features)), scorer, catalogue.resources)
        cost, basis = scorer.features[0].cost, catalogue.index.basis
        cost = "quick" if cost == "slow" and not basis.large else cost
        self.depth = _DEPTHS[cost]
        if isinstance(scorer, Lists):
            listed = self.scores(scorer.listed)
            self.normalisers = [Normaliser.from_lists(scorer.listed, own, len(view.rows)) for own in listed.T]
            return
        cohort = view.positions(np.array(basis.cohort, int))
        cohort = cohort[scorer.present[cohort]][: _COHORTS[cost]]
        saved = [catalogue.cohort_scores(column, view.rows) for column in features]
        self.cohort_scores = self._against(cohort, np.union1d(needed, cohort), saved)
        by_feature = zip(self.cohort_scores, features.values(), strict=True)
        self.normalisers = [Normaliser.from_cohort(own, cohort, feature) for own, feature in by_feature]

    def columns(self, pairs: Pairs, wanted: np.ndarray) -> Columns:
        columns: Columns = {}
        for column, normaliser, own in zip(self.features, self.normalisers, self.scores(pairs, wanted).T, strict=True):
            columns |= normaliser.columns(column, pairs, own)
        return columns

    def _against(self, cohort: np.ndarray, needed: np.ndarray, saved: list[list[np.ndarray | None]]) -> np.ndarray:
        """(features, tracks, cohort, sides): each needed track's scores as the query and, if other, the candidate."""
        scorer = self.scores.scorer
        shape = (len(self.features), len(scorer.present), len(cohort), 2 - scorer.symmetric)
        scores, known = np.full(shape, np.nan, np.float32), []
        for row, own in enumerate(zip(*saved, strict=True)):
            if all(array is not None for array in own):
                scores[:, row] = own
                known.append(row)
        missing = np.setdiff1d(needed, known)
        pairs = Pairs.product(missing, cohort)
        for side, turned in enumerate([pairs, pairs.swapped()][: shape[3]]):
            found = self.scores(turned, pairs.queries != pairs.candidates)
            scores[..., side][:, missing] = found.T.reshape(shape[0], len(missing), len(cohort))
        return scores


class Scoring:
    """All of a catalogue's modalities, ready to score pairs of these ``rows``. It belongs to one thread.

    ``saved`` are features as a ranker knew them, which then take the place of the scorers' own.
    """

    def __init__(self, catalogue: Catalogue, view: View, rows: np.ndarray, saved: Mapping[str, Feature]):
        self.view, needed = view, view.positions(rows)
        self.modalities: dict[str, list[NormalisedScorer]] = {name: [] for name in view.scorers}
        with ONE_BLAS_THREAD:
            for name, scorers in view.scorers.items():
                for scorer in sorted(scorers, key=lambda scorer: _COSTS.index(scorer.features[0].cost)):
                    features = {c: saved.get(c, own) for c, own in by_column(name, scorer.features).items()}
                    self.modalities[name].append(NormalisedScorer(scorer, features, catalogue, view, needed))

    def cohort_scores(self) -> Columns:
        """By the column under which an index keeps them."""
        return {
            derived_column(column, "cohort"): scores
            for scorers in self.modalities.values()
            for scorer in scorers
            for column, scores in zip(scorer.features, scorer.cohort_scores, strict=True)
        }

    def table(self, pairs: Pairs, *, neighbours: bool) -> pd.DataFrame:
        """The candidates table of these pairs, with rows for ids.

        ``m@neighbours`` is how much better a pair looks by way of the query's best matches; 0 if not asked for.
        """
        columns = {"query": pairs.queries, "candidate": pairs.candidates}
        pairs = Pairs(self.view.positions(pairs.queries), self.view.positions(pairs.candidates))
        with ONE_BLAS_THREAD:
            for name in self.modalities:
                columns |= self._modality(name, pairs, lists=True)
                gains = self._by_neighbours(name, pairs, columns[summary_column(name)], _ANCHORS * neighbours)
                columns[derived_column(name, "neighbours")] = gains
        return pd.DataFrame(columns, copy=False)

    def _modality(self, name: str, pairs: Pairs, *, lists: bool) -> Columns:
        """A scorer with a ``depth`` takes part only if the pairs are the queries' ``lists``."""
        columns: Columns = {}
        features: dict[str, Feature] = {}
        for scorer in self.modalities[name]:
            wanted = np.full(len(pairs), scorer.depth is None)
            if scorer.depth and lists:
                so_far = summarise(columns, features) if features else np.zeros(len(pairs))
                wanted = ranks_within(pairs.queries, so_far) <= scorer.depth
            columns |= scorer.columns(pairs, wanted)
            features |= scorer.features
        return columns | {summary_column(name): summarise(columns, features)}

    def _by_neighbours(self, name: str, pairs: Pairs, summary: np.ndarray, anchors: int) -> np.ndarray:
        """A cover of my cover: a chain through a best match is as strong as its weaker link."""
        gains = np.where(np.isnan(summary), summary, 0)
        if not anchors:
            return gains
        ranks = ranks_within(pairs.queries, summary)
        for anchor_rank in range(1, anchors + 1):
            anchor_of = np.zeros(pairs.queries.max() + 1, int)
            anchor_of[pairs.queries[ranks == anchor_rank]] = np.flatnonzero(ranks == anchor_rank)
            rows = np.flatnonzero((ranks > anchor_rank) & (ranks <= _NEIGHBOUR_DEPTH) & ~np.isnan(summary))
            first_links = anchor_of[pairs.queries[rows]]
            second_links = Pairs(pairs.candidates[first_links], pairs.candidates[rows])
            onward = self._modality(name, second_links, lists=False)[summary_column(name)]
            gains[rows] = np.fmax(gains[rows], np.minimum(summary[first_links], onward) - summary[rows])
        return gains


def features_in(catalogue: Catalogue, view: View) -> dict[str, Feature]:
    """By column, the features that its modalities declare and those that their scorers have."""
    features = dict(catalogue.index.manifest.features)
    for name, scorers in view.scorers.items():
        features |= by_column(name, [feature for scorer in scorers for feature in scorer.features])
    return features
