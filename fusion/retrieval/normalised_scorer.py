"""A scorer together with all that is needed to normalise its scores: their nulls, and scores against the cohort."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Lists
from coverfuse.features.base import Feature, Scorer
from coverfuse.ranking.derived import FeatureScores, feature_columns
from coverfuse.ranking.normalisation import COHORT_SIZE, Normaliser
from coverfuse.ranking.nulls import bundled_nulls
from coverfuse.retrieval.pair_scores import PairScores, map_on_threads

# By a feature's cost: how many of each query's best candidates get it (None for all), and how much of the cohort.
_DEPTHS = {"quick": None, "slow": 20, "costly": 10}
_COHORT_SIZES = {"quick": COHORT_SIZE, "slow": 12, "costly": 0}
Columns = dict[str, np.ndarray]


class NormalisedScorer:
    """Gives a scorer's raw and normalised columns, for pairs among the ``needed`` positions of a view.

    ``features`` are the scorer's, by column. ``store_key`` lets the store keep the scores; see ``PairScores``.
    """

    def __init__(
        self,
        scorer: Scorer,
        features: Mapping[str, Feature],
        catalogue: Catalogue,
        view: View,
        needed: np.ndarray,
        store_key: str | None,
    ):
        self.scorer = scorer
        self.features = features
        self.nulls = [None if scorer.amounts is None else bundled_nulls().get(column) for column in features]
        self.scores = PairScores(next(iter(features)), scorer, self.nulls, catalogue.resources, store_key)
        self.normalisers: list[Normaliser] = []

        basis = catalogue.index.basis
        cost = scorer.features[0].cost
        if cost == "slow" and not basis.large:
            cost = "quick"
        self.depth = _DEPTHS[cost]

        cohort_rows = [] if isinstance(scorer, Lists) else basis.cohort  # a list has only its own pairs' scores
        cohort = view.positions(np.array(cohort_rows, int))
        self.cohort = cohort[scorer.present[cohort]][: _COHORT_SIZES[cost]]
        saved = [catalogue.cohort_scores(column, view.rows) for column in features]
        self.cohort_scores = self._score_against_cohort(np.union1d(needed, self.cohort), saved)
        self._remember_cohort_scores(catalogue, view, needed)

    def fit_normalisers(self, lead: "NormalisedScorer", lead_feature: int) -> None:
        """Make each feature's normaliser. The modality's lead feature tells which of the cohort are non-covers."""
        if isinstance(self.scorer, Lists):
            listed = self.scorer.listed
            raw_scores = self.scores(listed)[:, 0].T
            self.normalisers = [Normaliser.from_lists(listed, raw, len(self.scorer.present)) for raw in raw_scores]
            return
        lead_scores = pd.DataFrame(lead.cohort_scores[lead_feature, ..., 0], columns=lead.cohort)
        lead_scores = lead_scores.reindex(columns=self.cohort)
        for number, feature in enumerate(self.features.values()):
            cohort_scores = self.cohort_scores[number]
            if self.nulls[number]:
                is_lead = lead is self and number == lead_feature
                follows_lead = lead.nulls[lead_feature] and not is_lead
                normaliser = Normaliser.from_null(cohort_scores, lead_scores.to_numpy() if follows_lead else None)
            else:
                normaliser = Normaliser.from_cohort(cohort_scores, self.cohort, feature)
            self.normalisers.append(normaliser)

    def columns(self, pairs: Pairs, wanted: np.ndarray) -> Columns:
        """Return each feature's raw and derived columns, with NaN for the pairs that are not ``wanted``."""
        scores = self.scores(pairs, wanted)
        names = list(self.features)

        def of_feature(number: int) -> Columns:
            raw, against_null = scores[..., number].T
            return feature_columns(names[number], raw, FeatureScores(pairs, against_null, self.normalisers[number]))

        by_feature = map_on_threads(of_feature, range(len(names)), len(pairs), self.scores.jobs)
        return {name: values for columns in by_feature for name, values in columns.items()}

    def _score_against_cohort(self, needed: np.ndarray, saved: list[list[np.ndarray | None]]) -> np.ndarray:
        """Return (features, tracks, cohort, sides): scores as the query and, unless symmetric, as the candidate.

        ``saved`` has, by feature and track, those that are known already.
        """
        sides = 1 if self.scorer.symmetric else 2
        scores = np.full((len(self.features), len(self.scorer.present), len(self.cohort), sides), np.nan, np.float32)
        known = []
        for position, by_feature in enumerate(zip(*saved, strict=True)):
            if all(array is not None for array in by_feature):
                scores[:, position] = by_feature
                known.append(position)
        missing = np.setdiff1d(needed, known)
        pairs = Pairs.product(missing, self.cohort)
        for side, oriented in enumerate([pairs, pairs.swapped()][:sides]):
            against_null = self.scores(oriented, pairs.queries != pairs.candidates)[:, 1]
            scores[..., side][:, missing] = against_null.T.reshape(len(self.features), len(missing), len(self.cohort))
        return scores

    def _remember_cohort_scores(self, catalogue: Catalogue, view: View, needed: np.ndarray) -> None:
        """Leave the cohort scores of freshly extracted candidates with the catalogue, for the job's later batches."""
        rows = view.rows[needed]
        is_fresh = (rows >= catalogue.indexed) & catalogue.is_candidate[rows]
        for column, scores in zip(self.features, self.cohort_scores, strict=True):
            by_row = catalogue.extracted.against_cohort.setdefault(column, {})
            by_row.update(zip(rows[is_fresh].tolist(), scores[needed[is_fresh]], strict=True))
