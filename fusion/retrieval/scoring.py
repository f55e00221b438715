"""Scores pairs into a candidates table: every feature, and the inputs that ranking/derived.py declares."""

import functools
import itertools
from collections.abc import Callable, Mapping

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.data.manifest import by_column
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Lists
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Feature, Modality
from coverfuse.io.schema import COHORT, derived_column, joint_owner
from coverfuse.ranking.derived import BEST_CANDIDATES, JOINT_INPUTS, MODALITY_INPUTS, NEUTRAL_Z_SCORE, derived_columns
from coverfuse.ranking.summary import summarise
from coverfuse.retrieval.cutting import cuttable, with_cuts
from coverfuse.retrieval.normalised_scorer import Columns, NormalisedScorer
from coverfuse.retrieval.pair_scores import content_keys, map_on_threads
from coverfuse.retrieval.parts import best_parts
from coverfuse.runtime.workers import ONE_BLAS_THREAD

_COSTS = ("quick", "slow", "costly")  # the order in which a modality's scorers run


class Scoring:
    """A catalogue's modalities, ready to score pairs of these ``rows``. It belongs to one thread.

    ``saved_features`` are features as a ranker knew them, by column. They take the place of the scorers' own.
    With ``stored``, the scores may be read from the store and kept there.
    """

    def __init__(
        self,
        catalogue: Catalogue,
        view: View,
        rows: np.ndarray,
        saved_features: Mapping[str, Feature],
        *,
        stored: bool = True,
    ):
        self.catalogue = catalogue
        self.view = view
        self.saved_features = saved_features
        store_keys = content_keys(catalogue) if stored else {}
        with ONE_BLAS_THREAD:
            self.scorers = {name: self._normalised(name, rows, store_keys.get(name)) for name in view.scorers}

    def table(self, pairs: Pairs, *, for_ranker: bool, with_parts: bool = True) -> pd.DataFrame:
        """Return the candidates table of these pairs, which are sorted by query. It has rows for ids.

        ``for_ranker`` adds what only a ranker's trees read, and ``with_parts`` the best parts of long recordings.
        """
        columns = {"query": pairs.queries, "candidate": pairs.candidates}
        positions = self.positions(pairs)
        modalities = {}
        with ONE_BLAS_THREAD:
            for name in self.scorers:
                feature_columns, summary = self.features(name, positions, as_lists=True)
                modalities[name] = _ScoredModality(self, name, positions, summary, with_parts)
                columns |= feature_columns
                columns |= derived_columns(name, MODALITY_INPUTS, modalities[name], for_ranker=for_ranker)
            for first, second in itertools.combinations(modalities, 2):
                both = modalities[first], modalities[second]
                columns |= derived_columns(joint_owner(first, second), JOINT_INPUTS, both, for_ranker=for_ranker)
        for scorer in itertools.chain(*self.scorers.values()):
            scorer.scores.keep()
        return pd.DataFrame(columns, copy=False)

    def features(self, name: str, pairs: Pairs, *, as_lists: bool) -> tuple[Columns, np.ndarray]:
        """Return one modality's feature columns and its summary, for pairs of positions.

        A scorer that is kept for each query's best candidates takes part only if the pairs are given ``as_lists``.
        """
        columns: Columns = {}
        features: dict[str, Feature] = {}
        for scorer in self.scorers[name]:
            wanted = np.full(len(pairs), scorer.depth is None)
            if scorer.depth and as_lists:
                summary_so_far = summarise(columns, features) if features else np.zeros(len(pairs))
                wanted = ranks_within(pairs.queries, summary_so_far) <= scorer.depth
            columns |= scorer.columns(pairs, wanted)
            features |= scorer.features
        return columns, summarise(columns, features)

    def positions(self, pairs: Pairs) -> Pairs:
        """Convert pairs of the catalogue's rows to pairs of the view's positions."""
        return Pairs(self.view.positions(pairs.queries), self.view.positions(pairs.candidates))

    def cohort_scores(self) -> Columns:
        """Return every feature's scores against the cohort, by the column under which an index keeps them."""
        return {
            derived_column(column, COHORT): scores
            for scorer in itertools.chain(*self.scorers.values())
            for column, scores in zip(scorer.features, scorer.cohort_scores, strict=True)
        }

    def _normalised(self, name: str, rows: np.ndarray, store_key: str | None) -> list[NormalisedScorer]:
        """Prepare one modality's scorers, the cheapest first."""
        needed = self.view.positions(rows)
        normalised = []
        for scorer in sorted(self.view.scorers[name], key=lambda scorer: _COSTS.index(scorer.features[0].cost)):
            declared = by_column(name, scorer.features)
            features = {column: self.saved_features.get(column, feature) for column, feature in declared.items()}
            normalised.append(NormalisedScorer(scorer, features, self.catalogue, self.view, needed, store_key))
        weights = {
            (scorer, number): feature.weight
            for scorer in normalised
            for number, feature in enumerate(scorer.features.values())
        }
        lead, lead_feature = max(weights, key=weights.__getitem__)
        for prepared in normalised:
            prepared.fit_normalisers(lead, lead_feature)
        return normalised


class _ScoredModality:
    """What one modality's derived inputs are computed from; see ``ranking.derived.ModalityScores``."""

    def __init__(self, scoring: Scoring, name: str, pairs: Pairs, summary: np.ndarray, with_parts: bool):
        self._scoring = scoring
        self._name = name
        self._scorers = [normalised.scorer for normalised in scoring.scorers[name]]
        self._modalities = [modality for modality in scoring.catalogue.modalities if modality.name == name]
        self.pairs = pairs
        self.summary = summary
        self.seconds = scoring.view.seconds
        self.amounts = self._scorers[0].amounts
        self.hears_any_sound = any(modality.hears_any_sound for modality in self._modalities)
        self.can_cut = with_parts and bool(cuttable(self._modalities))
        self.summarise: Callable[[Pairs], np.ndarray] | None = None
        if not isinstance(self._scorers[0], Lists):
            self.summarise = lambda others: scoring.features(name, others, as_lists=False)[1]

    @functools.cached_property
    def path_extents(self) -> np.ndarray | None:
        """Those of the first scorer that has any."""
        is_near_top = ranks_within(self.pairs.queries, self.summary) <= BEST_CANDIDATES
        best = np.flatnonzero(is_near_top & (self.summary >= NEUTRAL_Z_SCORE))
        jobs = self._scoring.catalogue.resources.settings.jobs
        chunks = [self.pairs[places] for places in np.array_split(best, jobs)]
        for scorer in self._scorers:
            measure = functools.partial(_path_extents, scorer.path_extents)
            by_chunk = map_on_threads(measure, chunks, len(self.pairs), jobs)
            if by_chunk[0] is not None:
                extents = np.zeros((len(self.pairs), 2, 2), np.float32)
                extents[best] = np.concatenate(by_chunk)
                extents[np.isnan(self.summary)] = np.nan
                return extents
        return None

    def best_parts(self, wanted: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        summaries, shares = np.full((2, len(self.pairs)), np.nan)
        if not wanted.any():
            return summaries, shares
        # A pair has the same best part from either side, so each is worked out once, with its longer track first.
        pairs = self.pairs[wanted]
        is_query_longer = self.seconds[pairs.queries] >= self.seconds[pairs.candidates]
        keys, places = np.unique(np.where(is_query_longer, pairs.keys(), pairs.swapped().keys()), return_inverse=True)
        positions = Pairs.from_keys(keys)
        view = self._scoring.view
        longer_first = Pairs(view.rows[positions.queries], view.rows[positions.candidates])

        (modality,) = self._modalities
        parts = best_parts(self._scoring.catalogue, view, modality, longer_first)
        if len(parts):
            parts = parts.assign(summary=self._summarise_parts(modality, parts, longer_first.candidates[parts.index]))
            summaries[wanted], shares[wanted] = parts.reindex(places)[["summary", "share"]].to_numpy().T
        return summaries, shares

    def _summarise_parts(self, modality: Modality, parts: pd.DataFrame, other_rows: np.ndarray) -> np.ndarray:
        """Cut out the ``parts``, and return the summary of each as a query against its row among ``other_rows``."""
        catalogue, part_rows = with_cuts(self._scoring.catalogue, parts, [modality])
        pairs = Pairs(part_rows, other_rows)
        view = catalogue.view(np.append(pairs.rows(), catalogue.index.basis.cohort))
        if not view.scorers:
            return np.full(len(pairs), np.nan)
        scoring = Scoring(catalogue, view, pairs.rows(), self._scoring.saved_features, stored=False)
        return scoring.features(self._name, scoring.positions(pairs), as_lists=True)[1]


def _path_extents(measure: Callable[[np.ndarray, np.ndarray], np.ndarray | None], pairs: Pairs) -> np.ndarray | None:
    return measure(pairs.queries, pairs.candidates)


def features_in(catalogue: Catalogue, view: View) -> dict[str, Feature]:
    """Return, by column, the features that the catalogue's modalities declare and those that their scorers have."""
    features = dict(catalogue.index.manifest.features)
    for name, scorers in view.scorers.items():
        features |= by_column(name, [feature for scorer in scorers for feature in scorer.features])
    return features
