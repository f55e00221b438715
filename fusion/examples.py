"""A job's candidates with their labels: what ``train`` and ``ablate`` learn from and are measured on."""

import logging
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.context import modalities_of
from coverfuse.errors import InputError
from coverfuse.eval.metrics import score_queries
from coverfuse.inputs import Inputs, orient_systems
from coverfuse.job import Job
from coverfuse.labels import Labels
from coverfuse.learning import Examples, cross_validate, learn_plain
from coverfuse.models.lambdamart import TreeSettings
from coverfuse.options import Options
from coverfuse.provenance import unseen_only
from coverfuse.untrained import evidence, reciprocal_rank_fusion, sum_of_z_scores

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Study:
    """Labelled candidates. The lists are as a run would have them: a cover that was missed stays missed."""

    job: Job
    labels: Labels
    examples: Examples
    left_out: int  # queries that a model was trained on

    @property
    def modalities(self) -> list[str]:
        return modalities_of(self.examples.table)

    def metrics(self, scores: np.ndarray) -> pd.DataFrame:
        """Each query's metrics, indexed by its row."""
        return score_queries(
            self.examples.queries, scores, self.examples.relevant, self.labels.covers, size=self.labels.size
        )

    def baselines(self, settings: TreeSettings, folds: int) -> dict[str, np.ndarray]:
        """The scores of the simpler methods that a ranker has to beat."""
        table, modalities = self.examples.table, self.modalities
        return {
            "training-free fusion": evidence(table, modalities).sum(1),
            "sum of z-scores": sum_of_z_scores(table, modalities),
            "reciprocal rank fusion": reciprocal_rank_fusion(table, modalities),
            "LambdaMART on raw scores": cross_validate(self.examples, modalities, settings, folds, learn_plain),
            **{f"{name} alone, untrained": table[f"{name}@summary"].to_numpy() for name in modalities},
        }


def study(inputs: Inputs, options: Options, *, relevant_from: float | None, include_seen: bool) -> Study:
    """Score the inputs' pairs for every query that has a cover."""
    labels = inputs.labels(relevant_from)
    if labels is None or not labels.covers.any():
        raise InputError(
            "no covers are labelled: give tracks a 'work' column, sort files into a folder for each work, "
            "or give the candidates a label column"
        )
    orient_systems(inputs, labels, options, {})
    job = Job(inputs, options)
    covers, left_out = unseen_only(labels.covers, job.seen() & (not include_seen), "these tracks")
    if left_out:
        log.warning("left out %d queries whose works a model was trained on", left_out)
    table = pd.concat([part[covers[part["query"]] > 0] for part in job.tables(neighbours=True)], ignore_index=True)
    queries, candidates, works = table["query"].to_numpy(), table["candidate"].to_numpy(), labels.grouped
    examples = Examples(table, queries, labels.relevant(queries, candidates), works[queries], works.codes[candidates])
    return Study(job, labels, examples, left_out)
