"""Learning to fuse: a weight for each modality's evidence, then LambdaMART on what those leave unexplained.

Starting the trees from the weighted evidence keeps them safe on small data. It also lets in features that
the training data lacked, by way of their modality's summary.
"""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.registry import BUILT_IN
from coverfuse.features.resources import Workers
from coverfuse.io.schema import (
    SHARE,
    derived_column,
    features_of,
    is_derived,
    kind_of,
    modalities_of,
    modality_of,
    owners_of,
)
from coverfuse.models.lambdamart import Lists, TreeSettings, fit_weights, grow_trees
from coverfuse.ranking.calibration import NO_EVIDENCE
from coverfuse.ranking.derived import declaration_of
from coverfuse.ranking.evidence import evidence, is_judged
from coverfuse.ranking.examples import Examples
from coverfuse.runtime.workers import ONE_BLAS_THREAD, Threads

if TYPE_CHECKING:
    import lightgbm

_POOLED = 3  # queries
_FEW_WORKS, _TREES_FOR_FEW_WORKS = 12, 20  # with fewer works, none are held out to stop on


@dataclass(frozen=True)
class Fusion:
    """A way to score a candidates table. With no weights and no trees, it is training-free fusion."""

    weights: dict[str, float]
    inputs: Sequence[str] = ()
    trees: "lightgbm.Booster | None" = None
    diffusion: dict[str, float] = field(default_factory=dict)  # the weights of covers of covers
    no_evidence: float | None = NO_EVIDENCE  # the score of a pair that no modality can judge; None for no rule
    neutral: dict[str, float] = field(default_factory=dict)  # what the trees read where an input is missing

    def scores(self, table: pd.DataFrame) -> np.ndarray:
        scores = self._weighted(table).sum(1, dtype=float)
        if self.trees is not None:
            scores += self.trees.predict(self.matrix(table))
        return scores if self.no_evidence is None else np.where(is_judged(table), scores, self.no_evidence)

    def shares(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each modality's part of each score: its weighted evidence, and its inputs' SHAP values in the trees."""
        shares = pd.DataFrame(self._weighted(table).astype(float), table.index, list(self.weights))
        if self.trees is not None:
            parts = np.asarray(self.trees.predict(self.matrix(table), pred_contrib=True))
            for name in self.weights:
                own = [(name in owners) / len(owners) for owners in map(owners_of, self.inputs)]
                shares[name] += parts @ [*own, 1 / len(self.weights)]
        present = shares.columns.intersection(modalities_of(table))
        absent = shares.columns.difference(present)  # the trees read them as neutral, which is no modality's doing
        shares[present] += shares[absent].to_numpy().sum(1, keepdims=True) / max(len(present), 1)
        shares[absent] = 0.0
        if self.no_evidence is not None:
            shares.loc[~is_judged(table)] = 0
            shares.loc[~is_judged(table), modalities_of(table)] = self.no_evidence / len(modalities_of(table))
        return shares

    def matrix(self, table: pd.DataFrame) -> np.ndarray:
        """The trees' inputs."""
        return self.filled(_matrix(table, self.inputs))

    def filled(self, inputs: np.ndarray) -> np.ndarray:
        return np.where(
            np.isnan(inputs), np.array([self.neutral.get(name, np.nan) for name in self.inputs], np.float32), inputs
        )

    def _weighted(self, table: pd.DataFrame) -> np.ndarray:
        names = list(self.weights)
        weighted = evidence(table, names) * np.array(list(self.weights.values()), np.float32)
        return (
            weighted + _gains(table, names) * np.array([self.diffusion.get(name, 0) for name in names], np.float32)
            if self.diffusion
            else weighted
        )


def hardest_examples(examples: Examples, modalities: Sequence[str]) -> Examples:
    return examples.take(examples.hardest(np.arange(len(examples.table)), evidence(examples.table, modalities).sum(1)))


def learn(examples: Examples, modalities: Sequence[str], settings: TreeSettings) -> Fusion:
    """Fit a fusion of these modalities to examples that ``hardest`` chose."""
    if not len(examples.table):
        raise InputError("training needs queries with both a cover and a non-cover among their candidates; add works")
    linear = np.hstack([evidence(examples.table, modalities), _gains(examples.table, modalities)])
    fitted = fit_weights(examples.lists(linear, np.zeros(0)), np.repeat([1, 0.5], len(modalities)))
    weights, diffusion = (dict(zip(modalities, part.tolist(), strict=True)) for part in np.split(fitted, 2))
    inputs = [column for column in examples.table if _is_within(column, modalities) and _is_tree_input(column)]
    start = Fusion(weights, inputs, None, diffusion, None, _neutral_values(examples.table, inputs))
    trees = _stop_early_and_refit(examples, lambda part: _with_blanks(part, start), settings)
    return replace(start, trees=trees, no_evidence=NO_EVIDENCE)


def learn_plain(examples: Examples, modalities: Sequence[str], settings: TreeSettings) -> Fusion:
    """The baseline: LambdaMART on the raw scores alone."""
    inputs = [name for name in features_of(examples.table) if modality_of(name) in modalities]

    def lists_of(part: Examples) -> Lists:
        return part.lists(_matrix(part.table, inputs), np.zeros(len(part.table)))

    return Fusion({}, inputs, _stop_early_and_refit(examples, lists_of, settings))


Learner = Callable[[Examples, Sequence[str], TreeSettings], Fusion]


def cross_validate(
    examples: Examples, modalities: Sequence[str], settings: TreeSettings, folds: int, learner: Learner = learn
) -> np.ndarray:
    """Every pair's score from a fusion that was trained without the query's work."""
    return cross_validate_all(examples, [(modalities, learner)], settings, folds, Threads(1))[0]


def cross_validate_all(
    examples: Examples,
    jobs: Sequence[tuple[Sequence[str], Learner]],
    settings: TreeSettings,
    folds: int,
    workers: Workers,
) -> np.ndarray:
    """``cross_validate`` for each job's modalities and learner. One fold of one job is a task, so none is long."""
    splits, scores = examples.split(folds), np.empty((len(jobs), len(examples.table)))
    tables = [examples.table[[c for c in examples.table if _is_within(c, modalities)]] for modalities, _ in jobs]
    untrained = [evidence(table, modalities).sum(1) for table, (modalities, _) in zip(tables, jobs, strict=True)]

    def validate(task: tuple[int, tuple[np.ndarray, np.ndarray]]) -> None:
        job, (training, test) = task
        (modalities, learner), own = jobs[job], replace(examples, table=tables[job])
        fusion = learner(own.take(own.hardest(training, untrained[job])), modalities, settings)
        scores[job, test] = fusion.scores(own.table.iloc[test])

    with ONE_BLAS_THREAD:
        list(workers.map(validate, list(itertools.product(range(len(jobs)), splits)), "training"))
    return scores


def _stop_early_and_refit(
    examples: Examples, lists_of: Callable[[Examples], Lists], settings: TreeSettings
) -> "lightgbm.Booster":
    trees = min(settings.trees, _TREES_FOR_FEW_WORKS)
    if len(np.unique(examples.works.codes)) >= _FEW_WORKS:
        training, held_out = (lists_of(examples.take(rows)) for rows in examples.split(4, "stopping")[0])
        trees = grow_trees(training, settings, held_out).best_iteration
    return grow_trees(lists_of(examples), replace(settings, trees=trees))


def _with_blanks(examples: Examples, start: Fusion) -> Lists:
    """The lists, and a copy in which modalities are missing for whole lists and for single candidates.

    LightGBM reads NaN as 0 in an input that never had one, which would score an instrumental as a mismatch. In the
    copy, several queries share a list, so that a score means the same for any query and can become a probability.
    """
    generator, names = np.random.default_rng(examples.seed), list(start.weights)
    lists = examples.lists(_matrix(examples.table, start.inputs), np.zeros(0))
    blank = np.repeat(generator.random((len(lists.sizes), len(names))) < 0.3, lists.sizes, axis=0)
    blank[blank.all(1)] = False
    blank |= generator.random(blank.shape) < 0.1
    needs = np.array([[name in owners_of(column) for column in start.inputs] for name in names])
    blanked = np.where(blank @ needs, np.nan, lists.inputs)
    pools = np.repeat(generator.permutation(len(lists.sizes)) // _POOLED, lists.sizes)
    order = np.argsort(pools, kind="stable")
    inputs = np.vstack([lists.inputs, blanked[order]])
    return Lists(
        start.filled(inputs),
        np.append(lists.relevant, lists.relevant[order]),
        np.append(lists.sizes, np.bincount(pools)),
        start.scores(pd.DataFrame(inputs, columns=start.inputs)),
        [not is_derived(column) or declaration_of(column).monotone for column in start.inputs],
    )


def _neutral_values(table: pd.DataFrame, inputs: Sequence[str]) -> dict[str, float]:
    """Between a mismatch and a match. Trees that could tell what is missing would learn their data's habits from it."""
    neutral = {}
    for column in filter(is_derived, inputs):
        declared = declaration_of(column).neutral
        neutral[column] = float(np.nan_to_num(table[column].median()) if declared == "median" else declared)
    return neutral


def _is_tree_input(column: str) -> bool:
    """Whether the trees read this column. Our raw scores shift between collections, so they read only derived ones."""
    if not is_derived(column):
        return modality_of(column) not in BUILT_IN
    return kind_of(column) != SHARE and declaration_of(column).readers != "calibration"


def _is_within(column: str, modalities: Sequence[str]) -> bool:
    return set(owners_of(column)) <= set(modalities)


def _gains(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    return np.nan_to_num(_matrix(table, [derived_column(name, "neighbours") for name in modalities]))


def _matrix(table: pd.DataFrame, inputs: Sequence[str]) -> np.ndarray:
    return table.reindex(columns=list(inputs)).to_numpy(np.float32)
