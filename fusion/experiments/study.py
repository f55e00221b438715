"""Candidates with their labels: what ``train`` and ``ablate`` learn from and are measured on."""

import logging
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.inputs import Inputs
from coverfuse.data.labels import Labels
from coverfuse.data.manifest import Manifest
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import Record, exclude_seen_queries, merge_records, scores_record, training_record
from coverfuse.data.systems import DenseSystem, Embeddings
from coverfuse.errors import InputError
from coverfuse.experiments.findings import Findings
from coverfuse.experiments.measuring import Block, Measured, Protocol, measure, measure_system
from coverfuse.io.schema import TITLES, modalities_of, summary_column
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.pipeline import Pipeline
from coverfuse.ranking.combsum import comb_sum
from coverfuse.ranking.evidence import untrained_scores
from coverfuse.ranking.examples import Examples
from coverfuse.ranking.importance import feature_importances
from coverfuse.ranking.learning import cross_validate, hardest_examples, learn, learn_on_raw_scores
from coverfuse.ranking.ranker import Ranker
from coverfuse.ranking.rrf import reciprocal_rank_fusion
from coverfuse.retrieval.rankers import UNTRAINED
from coverfuse.retrieval.runs import seen_queries
from coverfuse.retrieval.scoring import features_in
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import Threads

PLAIN = "LambdaMART on raw scores"
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """Labelled candidates. The lists are as a run would have them: a cover that was missed stays missed."""

    inputs: Inputs
    catalogue: Catalogue
    protocol: Protocol
    examples: Examples
    left_out: int  # how many queries are not measured, because a model was trained on their works

    @property
    def labels(self) -> Labels:
        return self.protocol.labels

    @property
    def modalities(self) -> list[str]:
        return modalities_of(self.examples.table)

    @property
    def manifest(self) -> Manifest:
        return replace(self.catalogue.index.manifest, features=features_in(self.catalogue, self.catalogue.resident))

    def threads(self) -> Threads:
        return Threads(self.catalogue.resources.settings.jobs)

    def measure(self, scores: np.ndarray, chances: np.ndarray | None = None, *, in_detail: bool = False) -> Measured:
        """Measure these scores of the examples, and their probabilities (``chances``) if there are any."""
        protocol = replace(self.protocol, in_detail=self.protocol.in_detail and in_detail)
        return measure(protocol, Block(Pairs.of(self.examples.table), scores, chances))

    def outside_systems(self) -> dict[str, Measured]:
        """Measure each outside system's own ranking, as ``evaluate`` would on these queries."""
        queries = np.flatnonzero(self.protocol.queries)
        measured: dict[str, Measured] = {}
        for system in self.catalogue.systems:
            lists = system.ranking(queries, self.catalogue.is_candidate)
            if self.inputs.pairs is not None and isinstance(system, DenseSystem):  # no other pair need be labelled
                pairs = Pairs.of(self.examples.table)
                lists = iter([(pairs, system.exact(pairs))])
            titles = [f"{title} (yours)" if title in ("all", "ranker") else title for title in system.titles()]
            measured |= dict(measure_system(self.protocol, system, lists, titles))
        return measured

    def untrained_baselines(self) -> dict[str, np.ndarray]:
        """Return, by name, the scores of the simpler methods that a ranker has to beat."""
        table = self.examples.table
        # An outside system with one score has a row for its own ranking instead.
        lone_scores = [system.name for system in self.catalogue.systems if len(system.features) == 1]
        summarised = [name for name in self.modalities if name not in lone_scores]
        return {
            "training-free fusion": untrained_scores(table, self.modalities),
            "sum of z-scores": comb_sum(table, self.modalities),
            "reciprocal rank fusion": reciprocal_rank_fusion(table, self.modalities),
            **{f"{name} alone, untrained": table[summary_column(name)].to_numpy() for name in summarised},
        }

    def importances(self) -> pd.Series:
        """Return each feature's importance to a ranker that is trained on all examples."""
        training = hardest_examples(self.examples, self.modalities)
        fusion = learn(training, self.modalities, TreeSettings(seed=self.examples.seed))
        return feature_importances(fusion, training.table, self.manifest.features)

    def describe(self, ranker: Ranker) -> None:
        """Record in a fitted ranker what it was trained on, and how it compares with the baselines."""
        plain = cross_validate(self.examples, self.modalities, ranker.settings_, ranker.folds, learn_on_raw_scores)
        baselines = {PLAIN: plain} | self.untrained_baselines()
        by_kind = {
            "ranker": {"ranker": self.measure(ranker.held_out_scores_)},
            "system": self.outside_systems(),
            "baseline": {name: self.measure(scores) for name, scores in baselines.items()},
        }
        rows = {
            name: replace(measured, facts={"kind": kind} | measured.facts)
            for kind, of_kind in by_kind.items()
            for name, measured in of_kind.items()
        }
        ranker.report_ = Findings(rows, self.inputs.tracks, self.labels, self.left_out, seed=ranker.seed).results
        ranker.signs_ = {}
        for system in self.inputs.systems:
            ranker.signs_ |= system.signs_by_column()
        embedded = [system for system in self.catalogue.systems if isinstance(system, Embeddings)]
        ranker.comparisons_ = {system.name: list(map(str, system.comparisons)) for system in embedded}
        ranker.trained_on_ = self._training_record()

    def _training_record(self) -> Record:
        """Describe the queries and their covers, so that a later run can tell that a ranker saw them."""
        covers_table = self.examples.table[self.examples.relevant]
        covers = Pairs.of(covers_table)
        works = self.labels.works.copy()
        has_no_work = works[covers.candidates] == ""  # a cover that only a list names has its query's work
        works[covers.candidates] = np.where(has_no_work, works[covers.queries], works[covers.candidates])
        rows = np.union1d(covers.rows(), self.examples.queries)
        tracks = self.inputs.tracks.assign(work=pd.array(works, "str")).iloc[rows]
        content = [column for column in ("audio", "chroma", "lyrics", "phonemes") if column in tracks]
        by_tracks = training_record(tracks, content or TITLES, self.catalogue.resources.cache)
        outside_columns = [column for system in self.catalogue.systems for column in system.signs_by_column()]
        by_scores = scores_record(covers_table.filter(outside_columns), covers, self.catalogue.ids)
        return merge_records([by_tracks, by_scores])


def study(
    config: Config, inputs: Inputs, *, include_seen: bool = False, seed: int = 0, in_detail: bool = False
) -> Study:
    """Extract, shortlist and score the inputs' pairs, for every query that has a cover."""
    labels = inputs.labels
    if labels is None or not labels.covers.any():
        raise InputError(
            "no covers are labelled: give tracks a 'work' column, sort files into a folder for each work, "
            "or give the candidates a label column"
        )
    pipeline = Pipeline(config, UNTRAINED)
    catalogue = pipeline.extract(inputs)
    is_left_out = seen_queries(catalogue, np.flatnonzero(labels.covers)) & (not include_seen)
    cover_counts, left_out = exclude_seen_queries(labels.covers, is_left_out, "these tracks")
    if left_out:
        log.warning("left out %d queries whose works a model was trained on", left_out)
    pairs = pipeline.shortlist(catalogue, np.flatnonzero(cover_counts))
    if not len(pairs):
        raise InputError("no query that has a cover has any candidates")
    table = pd.concat(pipeline.score(catalogue, pairs), ignore_index=True)
    works = labels.grouped
    relevant = labels.relevant(Pairs.of(table))
    examples = Examples(table, pairs.queries, relevant, works[pairs.queries], works.codes[pairs.candidates], seed)
    has_candidates = np.bincount(pairs.queries, minlength=len(cover_counts)) > 0
    unmeasured = np.count_nonzero(cover_counts[~has_candidates])
    if unmeasured:
        log.info("%d queries have no candidates, and are measured in no row", unmeasured)
    return Study(inputs, catalogue, Protocol(labels, has_candidates, in_detail=in_detail), examples, left_out)
