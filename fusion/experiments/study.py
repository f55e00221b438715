"""Candidates with their labels: what ``train`` and ``ablate`` learn from and are measured on."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coverfuse.data.inputs import Inputs
from coverfuse.data.labels import Labels
from coverfuse.data.manifest import Manifest
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import training_record, unseen_only
from coverfuse.errors import InputError
from coverfuse.eval.metrics import score_queries
from coverfuse.eval.significance import compare_systems
from coverfuse.indexing.catalogue import Catalogue
from coverfuse.io.schema import TITLES, modalities_of, summary_column
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.ranking.combsum import comb_sum
from coverfuse.ranking.evidence import untrained_scores
from coverfuse.ranking.examples import Examples
from coverfuse.ranking.learning import cross_validate, learn_plain
from coverfuse.ranking.ranker import Ranker
from coverfuse.ranking.rrf import reciprocal_rank_fusion
from coverfuse.retrieval.pipeline import Pipeline
from coverfuse.retrieval.rankers import UNTRAINED
from coverfuse.retrieval.runs import seen_queries
from coverfuse.retrieval.scoring import features_in
from coverfuse.runtime.config import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """Labelled candidates. The lists are as a run would have them: a cover that was missed stays missed."""

    inputs: Inputs
    catalogue: Catalogue
    labels: Labels
    examples: Examples
    left_out: int  # queries that a model was trained on

    @property
    def modalities(self) -> list[str]:
        return modalities_of(self.examples.table)

    @property
    def manifest(self) -> Manifest:
        return replace(self.catalogue.index.manifest, features=features_in(self.catalogue, self.catalogue.resident))

    def metrics(self, scores: np.ndarray) -> pd.DataFrame:
        """Each query's metrics, indexed by its row."""
        examples, labels = self.examples, self.labels
        return score_queries(examples.queries, scores, examples.relevant, labels.covers, size=labels.size)

    def baselines(self, settings: TreeSettings, folds: int) -> dict[str, np.ndarray]:
        """The scores of the simpler methods that a ranker has to beat."""
        table, modalities = self.examples.table, self.modalities
        return {
            "training-free fusion": untrained_scores(table, modalities),
            "sum of z-scores": comb_sum(table, modalities),
            "reciprocal rank fusion": reciprocal_rank_fusion(table, modalities),
            "LambdaMART on raw scores": cross_validate(self.examples, modalities, settings, folds, learn_plain),
            **{f"{name} alone, untrained": table[summary_column(name)].to_numpy() for name in modalities},
        }

    def describe(self, ranker: Ranker) -> None:
        """Record in a fitted ranker what it was trained on, and how it compares with the baselines."""
        scores = {"ranker": ranker.held_out_scores_} | self.baselines(ranker.settings_, ranker.folds)
        metrics = {name: self.metrics(own) for name, own in scores.items()}
        ranker.report_ = compare_systems(metrics, pd.Series(self.labels.works))
        ranker.signs_ = {c: sign for system in self.inputs.systems for c, sign in system.signs_by_column().items()}
        tracks = self.inputs.tracks.assign(work=self.labels.grouped.astype(object))
        taught = tracks.iloc[self.examples.table["query"].unique()]
        content = [column for column in ("audio", "chroma", "lyrics", "phonemes") if column in taught]
        ranker.trained_on_ = training_record(taught, content or TITLES, self.catalogue.resources.cache)


def study(config: Config, inputs: Inputs, *, include_seen: bool = False) -> Study:
    """Score the inputs' pairs for every query that has a cover."""
    labels = inputs.labels
    if labels is None or not labels.covers.any():
        raise InputError(
            "no covers are labelled: give tracks a 'work' column, sort files into a folder for each work, "
            "or give the candidates a label column"
        )
    pipeline = Pipeline(config, UNTRAINED)
    catalogue = pipeline.extract(inputs)
    seen = seen_queries(catalogue, np.flatnonzero(labels.covers)) & (not include_seen)
    covers, left_out = unseen_only(labels.covers, seen, "these tracks")
    if left_out:
        log.warning("left out %d queries whose works a model was trained on", left_out)
    pairs = pipeline.shortlist(catalogue, np.flatnonzero(covers))
    if not len(pairs):
        raise InputError("no query that has a cover has any candidates")
    table = pd.concat(pipeline.score(catalogue, pairs), ignore_index=True)
    works = labels.grouped
    relevant = labels.relevant(Pairs.of(table))
    examples = Examples(table, pairs.queries, relevant, works[pairs.queries], works.codes[pairs.candidates])
    return Study(inputs, catalogue, labels, examples, left_out)
