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
from coverfuse.data.provenance import Record, merge_records, scores_record, training_record, unseen_only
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
from coverfuse.ranking.learning import cross_validate, hardest_examples, learn, learn_plain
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
    left_out: int  # queries that a model was trained on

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
        """Of scores for the examples."""
        protocol = replace(self.protocol, in_detail=self.protocol.in_detail and in_detail)
        return measure(protocol, Block(Pairs.of(self.examples.table), scores, chances))

    def outside_systems(self) -> dict[str, Measured]:
        """Each outside system's own ranking, as ``evaluate`` would measure it on these queries."""
        queries = np.flatnonzero(self.protocol.queries)
        measured: dict[str, Measured] = {}
        for system in self.catalogue.systems:
            lists = system.ranking(queries, self.catalogue.offered)
            if self.inputs.pairs is not None and isinstance(system, DenseSystem):  # no other pair need be labelled
                pairs = Pairs.of(self.examples.table)
                lists = iter([(pairs, system.exact(pairs))])
            titles = [f"{title} (yours)" if title in ("all", "ranker") else title for title in system.titles()]
            measured |= dict(measure_system(self.protocol, system, lists, titles))
        return measured

    def untrained_baselines(self) -> dict[str, np.ndarray]:
        """The scores of the simpler methods that a ranker has to beat."""
        table, modalities = self.examples.table, self.modalities
        ranked_as_given = [system.name for system in self.catalogue.systems if len(system.features) == 1]
        alone = [name for name in modalities if name not in ranked_as_given]
        return {
            "training-free fusion": untrained_scores(table, modalities),
            "sum of z-scores": comb_sum(table, modalities),
            "reciprocal rank fusion": reciprocal_rank_fusion(table, modalities),
            **{f"{name} alone, untrained": table[summary_column(name)].to_numpy() for name in alone},
        }

    def importances(self) -> pd.Series:
        """Each feature's, to a ranker that is trained on everything."""
        taught = hardest_examples(self.examples, self.modalities)
        fusion = learn(taught, self.modalities, TreeSettings(seed=self.examples.seed))
        return feature_importances(fusion, taught.table, self.manifest.features)

    def describe(self, ranker: Ranker) -> None:
        """Record in a fitted ranker what it was trained on, and how it compares with the baselines."""
        plain = cross_validate(self.examples, self.modalities, ranker.settings_, ranker.folds, learn_plain)
        baselines = {PLAIN: plain} | self.untrained_baselines()
        kinds = {
            "ranker": {"ranker": self.measure(ranker.held_out_scores_)},
            "system": self.outside_systems(),
            "baseline": {name: self.measure(scores) for name, scores in baselines.items()},
        }
        systems = {
            n: replace(own, facts={"kind": kind} | own.facts) for kind in kinds for n, own in kinds[kind].items()
        }
        ranker.report_ = Findings(systems, self.inputs.tracks, self.labels, self.left_out, seed=ranker.seed).results
        ranker.signs_ = {c: sign for system in self.inputs.systems for c, sign in system.signs_by_column().items()}
        embedded = (system for system in self.catalogue.systems if isinstance(system, Embeddings))
        ranker.comparisons_ = {system.name: list(map(str, system.comparisons)) for system in embedded}
        ranker.trained_on_ = self._record()

    def _record(self) -> Record:
        table = self.examples.table[self.examples.relevant]
        covers, works = Pairs.of(table), self.labels.works.copy()
        works[covers.candidates] = np.where(
            works[covers.candidates] == "", works[covers.queries], works[covers.candidates]
        )
        taught = self.inputs.tracks.assign(work=pd.array(works, "str")).iloc[
            np.union1d(covers.rows(), self.examples.queries)
        ]
        content = [column for column in ("audio", "chroma", "lyrics", "phonemes") if column in taught]
        records = [training_record(taught, content or TITLES, self.catalogue.resources.cache)]
        theirs = [column for system in self.catalogue.systems for column in system.signs_by_column() if column in table]
        return merge_records([*records, scores_record(table[theirs], covers, self.catalogue.ids)])


def study(
    config: Config, inputs: Inputs, *, include_seen: bool = False, seed: int = 0, in_detail: bool = False
) -> Study:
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
    examples = Examples(table, pairs.queries, relevant, works[pairs.queries], works.codes[pairs.candidates], seed)
    asked = np.bincount(pairs.queries, minlength=len(covers)) > 0
    if lacking := np.count_nonzero(covers[~asked]):
        log.info("%d queries have no candidates, and are measured in no row", lacking)
    return Study(inputs, catalogue, Protocol(labels, asked, in_detail=in_detail), examples, left_out)
