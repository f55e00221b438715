"""Scoring pairs into a candidates table: every feature, its normalised forms, and each modality's summary."""

import functools
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.data.manifest import by_column
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Lists
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Feature, Scorer
from coverfuse.io.schema import derived_column, joint_owner, modality_of, summary_column
from coverfuse.ranking.diffusion import diffusion_gains
from coverfuse.ranking.normalisation import COHORT_SIZE, Normaliser
from coverfuse.ranking.nulls import bundled_nulls
from coverfuse.ranking.summary import summarise
from coverfuse.retrieval.cutting import LONG
from coverfuse.retrieval.pair_scores import PairScores, content_keys
from coverfuse.runtime.workers import ONE_BLAS_THREAD, Threads

_COSTS = ("quick", "slow", "costly")  # the order in which scorers run
# By cost: how many of each query's best candidates a scorer sees, and how much of the cohort.
_DEPTHS = {"quick": None, "slow": 20, "costly": 10}
_COHORTS = {"quick": COHORT_SIZE, "slow": 12, "costly": 0}
_PASSAGE_DEPTH, _PASSAGE_FROM = 10, 1.5  # a query's best candidates, of at least this summary, get their passage found
_WORTH_THREADS = 20_000
Columns = dict[str, np.ndarray]


class NormalisedScorer:
    """A scorer that knows how the ``needed`` positions of a view score against the cohort."""

    def __init__(
        self,
        scorer: Scorer,
        features: Mapping[str, Feature],
        catalogue: Catalogue,
        view: View,
        needed: np.ndarray,
        keys: Mapping[str, str],
    ):
        self.scorer, self.features = scorer, features
        self.nulls = [None if scorer.amounts is None else bundled_nulls().get(column) for column in features]
        name = next(iter(features))
        self.scores = PairScores(name, scorer, self.nulls, catalogue.resources, keys.get(modality_of(name)))
        cost, basis = scorer.features[0].cost, catalogue.index.basis
        cost = "quick" if cost == "slow" and not basis.large else cost
        self.depth = _DEPTHS[cost]
        cohort = view.positions(np.array([] if isinstance(scorer, Lists) else basis.cohort, int))
        self.cohort = cohort[scorer.present[cohort]][: _COHORTS[cost]]
        saved = [catalogue.cohort_scores(column, view.rows) for column in features]
        self.cohort_scores = self._against(self.cohort, np.union1d(needed, self.cohort), saved)
        fresh = needed[(view.rows[needed] >= catalogue.indexed) & catalogue.offered[view.rows[needed]]]
        for column, scores in zip(features, self.cohort_scores, strict=True):
            catalogue.extracted.against_cohort.setdefault(column, {}).update(
                zip(view.rows[fresh].tolist(), scores[fresh], strict=True)
            )
        self.normalisers: list[Normaliser] = []

    def normalise(self, leader: "NormalisedScorer", leading: int) -> None:
        """The ``leader``'s feature number ``leading`` tells which of the cohort are strangers."""
        if isinstance(self.scorer, Lists):
            listed, size = self.scorer.listed, len(self.scorer.present)
            self.normalisers = [Normaliser.from_lists(listed, own, size) for own in self.scores(listed)[:, 0].T]
            return
        judge = pd.DataFrame(leader.cohort_scores[leading, ..., 0], columns=leader.cohort).reindex(columns=self.cohort)
        for number, (own, feature) in enumerate(zip(self.cohort_scores, self.features.values(), strict=True)):
            is_led = leader.nulls[leading] and (leader is not self or number != leading)
            if self.nulls[number]:
                self.normalisers.append(Normaliser.from_null(own, judge.to_numpy() if is_led else None))
            else:
                self.normalisers.append(Normaliser.from_cohort(own, self.cohort, feature))

    def columns(self, pairs: Pairs, wanted: np.ndarray) -> Columns:
        features = list(zip(self.features, self.normalisers, self.scores(pairs, wanted).T, strict=True))
        found = _side_by_side(
            lambda own: own[1].columns(own[0], pairs, *own[2]), features, len(pairs), self.scores.jobs
        )
        return {name: values for columns in found for name, values in columns.items()}

    def _against(self, cohort: np.ndarray, needed: np.ndarray, saved: list[list[np.ndarray | None]]) -> np.ndarray:
        """(features, tracks, cohort, sides): each needed track's scores as the query and, if other, the candidate."""
        scorer = self.scorer
        shape = (len(self.features), len(scorer.present), len(cohort), 2 - scorer.symmetric)
        scores, known = np.full(shape, np.nan, np.float32), []
        for row, own in enumerate(zip(*saved, strict=True)):
            if all(array is not None for array in own):
                scores[:, row] = own
                known.append(row)
        missing = np.setdiff1d(needed, known)
        pairs = Pairs.product(missing, cohort)
        for side, turned in enumerate([pairs, pairs.swapped()][: shape[3]]):
            found = self.scores(turned, pairs.queries != pairs.candidates)[:, 1]
            scores[..., side][:, missing] = found.T.reshape(shape[0], len(missing), len(cohort))
        return scores


class Scoring:
    """All of a catalogue's modalities, ready to score pairs of these ``rows``. It belongs to one thread.

    ``saved`` are features as a ranker knew them, which then take the place of the scorers' own.
    """

    def __init__(self, catalogue: Catalogue, view: View, rows: np.ndarray, saved: Mapping[str, Feature]):
        self.view, needed, keys = view, view.positions(rows), content_keys(catalogue)
        self.jobs = catalogue.resources.settings.jobs
        self.modalities: dict[str, list[NormalisedScorer]] = {name: [] for name in view.scorers}
        with ONE_BLAS_THREAD:
            for name, scorers in view.scorers.items():
                for scorer in sorted(scorers, key=lambda scorer: _COSTS.index(scorer.features[0].cost)):
                    features = {c: saved.get(c, own) for c, own in by_column(name, scorer.features).items()}
                    self.modalities[name].append(NormalisedScorer(scorer, features, catalogue, view, needed, keys))
        for own in self.modalities.values():
            weights = {(s, n): f.weight for s in own for n, f in enumerate(s.features.values())}
            for normalised in own:
                normalised.normalise(*max(weights, key=weights.__getitem__))

    def cohort_scores(self) -> Columns:
        """By the column under which an index keeps them."""
        return {
            derived_column(column, "cohort"): scores
            for scorers in self.modalities.values()
            for scorer in scorers
            for column, scores in zip(scorer.features, scorer.cohort_scores, strict=True)
        }

    def table(self, pairs: Pairs, *, for_ranker: bool) -> pd.DataFrame:
        """The candidates table of these pairs, with rows for ids; ``for_ranker``, with what only a ranker reads."""
        columns = {"query": pairs.queries, "candidate": pairs.candidates}
        pairs = Pairs(self.view.positions(pairs.queries), self.view.positions(pairs.candidates))
        passages = {}
        seconds = self.view.seconds
        is_part = seconds[pairs.candidates] > np.maximum(LONG, 2 * seconds[pairs.queries])  # of a medley
        with ONE_BLAS_THREAD:
            for name, scorers in self.modalities.items():
                columns |= self._modality(name, pairs, lists=True)
                summary, scorer = columns[summary_column(name)], scorers[0].scorer
                if scorer.amounts is not None:
                    fewer = np.log1p(
                        np.minimum(scorer.amounts[pairs.queries], scorer.amounts[pairs.candidates]), dtype="f"
                    )
                    columns[derived_column(name, "amount")] = np.where(np.isnan(summary), summary, fewer)
                if not for_ranker:
                    continue
                link = None if isinstance(scorer, Lists) else functools.partial(self._summary, name)
                columns[derived_column(name, "neighbours")] = diffusion_gains(pairs, summary, link, ~is_part)
                if (found := _passages([own.scorer for own in scorers], pairs, summary, self.jobs)) is not None:
                    passages[name] = found
                    columns[derived_column(name, "coverage")] = np.ptp(found, axis=2).max(1)
        for first, second in itertools.combinations(passages, 2):
            columns[derived_column(joint_owner(first, second), "agreement")] = _overlap(
                passages[first], passages[second]
            )
        for normalised in itertools.chain(*self.modalities.values()):
            normalised.scores.keep()
        return pd.DataFrame(columns, copy=False)

    def _summary(self, name: str, pairs: Pairs) -> np.ndarray:
        return self._modality(name, pairs, lists=False)[summary_column(name)]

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


def _passages(scorers: list[Scorer], pairs: Pairs, summary: np.ndarray, jobs: int) -> np.ndarray | None:
    """(pairs, 2, 2), from the first scorer that can tell. A pair that matches nowhere has empty ones."""
    best = (ranks_within(pairs.queries, summary) <= _PASSAGE_DEPTH) & (summary >= _PASSAGE_FROM)
    parts = list(zip(*(np.array_split(side[best], jobs) for side in (pairs.queries, pairs.candidates)), strict=True))
    for scorer in scorers:
        found = _side_by_side(lambda part, scorer=scorer: scorer.passages(*part), parts, len(pairs), jobs)  # type: ignore[misc]
        if found[0] is not None:
            passages = np.zeros((len(pairs), 2, 2), np.float32)
            passages[best], passages[np.isnan(summary)] = np.concatenate(found), np.nan
            return passages
    return None


def _side_by_side(work: Callable[[Any], Any], items: list, pairs: int, jobs: int) -> list:
    """On threads, if there are enough ``pairs`` to pay for them."""
    return list(Threads(jobs).map(work, items, "") if pairs > _WORTH_THREADS else map(work, items))


def _overlap(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How much of the shorter passage lies within the other, in the track where that is less."""
    shared = np.minimum(first[..., 1], second[..., 1]) - np.maximum(first[..., 0], second[..., 0])
    shorter = np.minimum(np.ptp(first, axis=2), np.ptp(second, axis=2))
    return (shared.clip(0) / shorter.clip(1e-3)).min(1)


def features_in(catalogue: Catalogue, view: View) -> dict[str, Feature]:
    """By column, the features that its modalities declare and those that their scorers have."""
    features = dict(catalogue.index.manifest.features)
    for name, scorers in view.scorers.items():
        features |= by_column(name, [feature for scorer in scorers for feature in scorer.features])
    return features
