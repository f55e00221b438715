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
from coverfuse.ranking.derived import JOINT_INPUTS, MODALITY_INPUTS, NEUTRAL_Z_SCORE, derived_columns
from coverfuse.ranking.summary import summarise
from coverfuse.retrieval.cutting import cuttable, with_cuts
from coverfuse.retrieval.normalised_scorer import Columns, NormalisedScorer
from coverfuse.retrieval.pair_scores import content_keys, map_on_threads
from coverfuse.retrieval.parts import best_parts, in_place_of_wholes, worth_a_part
from coverfuse.runtime.workers import ONE_BLAS_THREAD

_PATH_DEPTH = 10  # how many of a query's best candidates have their paths traced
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
                feature_columns, whole_summary = self.features(name, positions, as_lists=True)
                summary = whole_summary
                if with_parts and self.can_cut(name):
                    summary = self._use_best_parts(name, positions, feature_columns, whole_summary)
                modalities[name] = _ScoredModality(self, name, positions, summary, whole_summary)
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

    def modalities_named(self, name: str) -> list[Modality]:
        """Return the modality of this name, or none if it is an outside system's."""
        return [modality for modality in self.catalogue.modalities if modality.name == name]

    def can_cut(self, name: str) -> bool:
        """Tell whether the modality of this name can score a part of a track."""
        return bool(cuttable(self.modalities_named(name)))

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

    def _use_best_parts(self, name: str, pairs: Pairs, columns: Columns, summary: np.ndarray) -> np.ndarray:
        """Wherever a long track's best part matches better than all of it, put its z-scores into the ``columns``.

        Return the summary that results. The raw features stay those of the wholes.
        """
        places = worth_a_part(pairs, summary, self.view.seconds)
        if not len(places):
            return summary
        # A pair has the same best part from either side, so each is worked out once, with its longer track first.
        tried = pairs[places]
        is_query_longer = self.view.seconds[tried.queries] >= self.view.seconds[tried.candidates]
        keys = np.where(is_query_longer, tried.keys(), tried.swapped().keys())
        distinct_keys, repeats = np.unique(keys, return_inverse=True)
        parts = self._scored_parts(name, Pairs.from_keys(distinct_keys)).reindex(repeats)
        by_parts = in_place_of_wholes(columns, parts, is_query_longer)

        features = {column: feature for scorer in self.scorers[name] for column, feature in scorer.features.items()}
        is_better = summarise(by_parts, features) > summary[places]
        for column, values in by_parts.items():
            columns[column][places[is_better]] = values[is_better]
        return summarise(columns, features)

    def _scored_parts(self, name: str, pairs: Pairs) -> pd.DataFrame:
        """Cut out the part of each query that best matches its candidate, and add its feature columns as a query."""
        (modality,) = self.modalities_named(name)
        rows = Pairs(self.view.rows[pairs.queries], self.view.rows[pairs.candidates])
        parts = best_parts(self.catalogue, self.view, modality, rows)
        if parts.empty:
            return parts
        catalogue, part_rows = with_cuts(self.catalogue, parts, [modality])
        cut_pairs = Pairs(part_rows, rows.candidates[parts.index])
        view = catalogue.view(np.append(cut_pairs.rows(), catalogue.index.basis.cohort))
        if not view.scorers:
            return parts
        scoring = Scoring(catalogue, view, cut_pairs.rows(), self.saved_features, stored=False)
        columns, _ = scoring.features(name, scoring.positions(cut_pairs), as_lists=True)
        return parts.assign(**columns)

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

    def __init__(self, scoring: Scoring, name: str, pairs: Pairs, summary: np.ndarray, whole_summary: np.ndarray):
        self._scoring = scoring
        self._scorers = [normalised.scorer for normalised in scoring.scorers[name]]
        self.pairs = pairs
        self.summary = summary
        self.whole_summary = whole_summary
        self.seconds = scoring.view.seconds
        self.amounts = self._scorers[0].amounts
        self.hears_any_sound = any(modality.hears_any_sound for modality in scoring.modalities_named(name))
        self.can_cut = scoring.can_cut(name)
        self.summarise: Callable[[Pairs], np.ndarray] | None = None
        if not isinstance(self._scorers[0], Lists):
            self.summarise = lambda others: scoring.features(name, others, as_lists=False)[1]

    @functools.cached_property
    def path_extents(self) -> np.ndarray | None:
        """Those of the first scorer that has any."""
        is_near_top = ranks_within(self.pairs.queries, self.whole_summary) <= _PATH_DEPTH
        is_near_top |= self.summary > self.whole_summary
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


def _path_extents(measure: Callable[[np.ndarray, np.ndarray], np.ndarray | None], pairs: Pairs) -> np.ndarray | None:
    return measure(pairs.queries, pairs.candidates)


def features_in(catalogue: Catalogue, view: View) -> dict[str, Feature]:
    """Return, by column, the features that the catalogue's modalities declare and those that their scorers have."""
    features = dict(catalogue.index.manifest.features)
    for name, scorers in view.scorers.items():
        features |= by_column(name, [feature for scorer in scorers for feature in scorer.features])
    return features
