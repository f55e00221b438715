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
from coverfuse.features.registry import is_built_in_feature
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
from coverfuse.ranking.evidence import evidence, has_evidence
from coverfuse.ranking.examples import Examples
from coverfuse.runtime.workers import ONE_BLAS_THREAD, Threads

if TYPE_CHECKING:
    import lightgbm

_MIN_WORKS_TO_STOP_EARLY = 12  # with fewer works, none are held out for early stopping
_TREES_FOR_FEW_WORKS = 20  # the most trees that are grown without early stopping
_STOPPING_FOLDS = 4  # early stopping holds out one of this many groups of works
_LIST_DROPOUT = 0.3  # the chance that a modality is dropped from a whole list, in the augmented copy of the examples
_PAIR_DROPOUT = 0.1  # the chance that it is dropped from a single pair
_QUERIES_PER_POOL = 3  # how many queries share a list in that copy


@dataclass(frozen=True)
class Fusion:
    """A way to score a candidates table. With no weights and no trees, it is training-free fusion."""

    weights: dict[str, float]  # of each modality's evidence
    inputs: Sequence[str] = ()  # the columns that the trees read
    trees: "lightgbm.Booster | None" = None
    diffusion: dict[str, float] = field(default_factory=dict)  # of each modality's gain from covers of covers
    no_evidence: float | None = NO_EVIDENCE  # the score of a pair that no modality can compare; None for no rule
    neutral: dict[str, float] = field(default_factory=dict)  # what the trees read where an input is missing

    def scores(self, table: pd.DataFrame) -> np.ndarray:
        """Score each pair: the sum of its weighted evidence, and what the trees add to that."""
        scores = self._weighted_evidence(table).sum(1, dtype=float)
        if self.trees is not None:
            scores += self.trees.predict(self._tree_inputs(table))
        if self.no_evidence is None:
            return scores
        return np.where(has_evidence(table), scores, self.no_evidence)

    def shares(self, table: pd.DataFrame) -> pd.DataFrame:
        """Split each score among the modalities: each has its weighted evidence, and its inputs' SHAP values."""
        shares = pd.DataFrame(self._weighted_evidence(table).astype(float), table.index, list(self.weights))
        if self.trees is not None:
            shap_values = np.asarray(self.trees.predict(self._tree_inputs(table), pred_contrib=True))
            for name in self.weights:
                shares[name] += shap_values @ self._shap_fractions(name)

        # The trees read an absent modality as neutral, which is no modality's doing, so the others divide its share.
        modalities = modalities_of(table)
        present = shares.columns.intersection(modalities)
        absent = shares.columns.difference(present)
        shares[present] += shares[absent].to_numpy().sum(1, keepdims=True) / max(len(present), 1)
        shares[absent] = 0.0
        if self.no_evidence is not None:
            lacks_evidence = ~has_evidence(table)
            shares.loc[lacks_evidence] = 0
            shares.loc[lacks_evidence, modalities] = self.no_evidence / len(modalities)
        return shares

    def fill_missing(self, inputs: np.ndarray) -> np.ndarray:
        """Replace each NaN in a (pairs, inputs) matrix by its input's neutral value, if that has one."""
        neutral_values = np.array([self.neutral.get(name, np.nan) for name in self.inputs], np.float32)
        return np.where(np.isnan(inputs), neutral_values, inputs)

    def _tree_inputs(self, table: pd.DataFrame) -> np.ndarray:
        return self.fill_missing(_as_matrix(table, self.inputs))

    def _shap_fractions(self, modality: str) -> list[float]:
        """Return the fraction of each input's SHAP value that goes to a modality, and last its fraction of the bias."""
        fractions = [1 / len(owners) if modality in owners else 0.0 for owners in map(owners_of, self.inputs)]
        return [*fractions, 1 / len(self.weights)]

    def _weighted_evidence(self, table: pd.DataFrame) -> np.ndarray:
        """Return the linear part of the scores, as (pairs, modalities)."""
        names = list(self.weights)
        weighted = evidence(table, names) * np.array(list(self.weights.values()), np.float32)
        if not self.diffusion:
            return weighted
        diffusion_weights = np.array([self.diffusion.get(name, 0) for name in names], np.float32)
        return weighted + _diffusion_gains(table, names) * diffusion_weights


def hardest_examples(examples: Examples, modalities: Sequence[str]) -> Examples:
    """Keep each query's covers, and the non-covers that training-free fusion scores highest."""
    untrained_scores = evidence(examples.table, modalities).sum(1)
    return examples.take(examples.hardest(np.arange(len(examples.table)), untrained_scores))


def learn(examples: Examples, modalities: Sequence[str], settings: TreeSettings) -> Fusion:
    """Fit a fusion of these modalities to examples that ``Examples.hardest`` chose."""
    if not len(examples.table):
        raise InputError("training needs queries with both a cover and a non-cover among their candidates; add works")
    linear_inputs = np.hstack([evidence(examples.table, modalities), _diffusion_gains(examples.table, modalities)])
    initial_weights = np.repeat([1, 0.5], len(modalities))
    fitted_weights = fit_weights(examples.lists(linear_inputs, np.zeros(0)), initial_weights)
    evidence_weights, diffusion_weights = np.split(fitted_weights, 2)

    inputs = [column for column in _columns_within(examples.table, modalities) if _is_tree_input(column)]
    linear_fusion = Fusion(
        weights=dict(zip(modalities, evidence_weights.tolist(), strict=True)),
        inputs=inputs,
        diffusion=dict(zip(modalities, diffusion_weights.tolist(), strict=True)),
        no_evidence=None,
        neutral=_neutral_values(examples.table, inputs),
    )
    trees = _stop_early_and_refit(examples, lambda subset: _with_modality_dropout(subset, linear_fusion), settings)
    return replace(linear_fusion, trees=trees, no_evidence=NO_EVIDENCE)


def learn_on_raw_scores(examples: Examples, modalities: Sequence[str], settings: TreeSettings) -> Fusion:
    """Fit the baseline, which is LambdaMART on the raw scores alone."""
    inputs = [name for name in features_of(examples.table) if modality_of(name) in modalities]

    def lists_of(subset: Examples) -> Lists:
        return subset.lists(_as_matrix(subset.table, inputs), np.zeros(len(subset.table)))

    return Fusion({}, inputs, _stop_early_and_refit(examples, lists_of, settings))


Learner = Callable[[Examples, Sequence[str], TreeSettings], Fusion]


def cross_validate(
    examples: Examples, modalities: Sequence[str], settings: TreeSettings, folds: int, learner: Learner = learn
) -> np.ndarray:
    """Score every pair by a fusion that was trained without the query's work."""
    return cross_validate_all(examples, [(modalities, learner)], settings, folds, Threads(1))[0]


def cross_validate_all(
    examples: Examples,
    jobs: Sequence[tuple[Sequence[str], Learner]],
    settings: TreeSettings,
    folds: int,
    workers: Workers,
) -> np.ndarray:
    """Run ``cross_validate`` for each job's modalities and learner, and return the scores as (jobs, pairs).

    One fold of one job is a task for the workers, so that no task is long.
    """
    splits = examples.split(folds)
    scores = np.empty((len(jobs), len(examples.table)))
    tables = []
    untrained_scores = []
    for modalities, _ in jobs:
        table = examples.table[_columns_within(examples.table, modalities)]
        tables.append(table)
        untrained_scores.append(evidence(table, modalities).sum(1))

    def validate(task: tuple[int, tuple[np.ndarray, np.ndarray]]) -> None:
        job, (training_rows, test_rows) = task
        modalities, learner = jobs[job]
        job_examples = replace(examples, table=tables[job])
        hardest_rows = job_examples.hardest(training_rows, untrained_scores[job])
        fusion = learner(job_examples.take(hardest_rows), modalities, settings)
        scores[job, test_rows] = fusion.scores(job_examples.table.iloc[test_rows])

    tasks = list(itertools.product(range(len(jobs)), splits))
    with ONE_BLAS_THREAD:
        list(workers.map(validate, tasks, "training"))
    return scores


def _stop_early_and_refit(
    examples: Examples, lists_of: Callable[[Examples], Lists], settings: TreeSettings
) -> "lightgbm.Booster":
    """Choose the number of trees on held-out works, and then grow that many on all the examples."""
    tree_count = min(settings.trees, _TREES_FOR_FEW_WORKS)
    if len(np.unique(examples.works.codes)) >= _MIN_WORKS_TO_STOP_EARLY:
        training_rows, held_out_rows = examples.split(_STOPPING_FOLDS, "stopping")[0]
        training = lists_of(examples.take(training_rows))
        held_out = lists_of(examples.take(held_out_rows))
        tree_count = grow_trees(training, settings, held_out).best_iteration
    return grow_trees(lists_of(examples), replace(settings, trees=tree_count))


def _with_modality_dropout(examples: Examples, linear_fusion: Fusion) -> Lists:
    """Return the examples' lists, followed by a copy in which modalities are dropped at random.

    LightGBM reads NaN as 0 in an input that never had one, which would score an instrumental as a mismatch. In the
    copy, several queries share a list, so that a score means the same for any query and can become a probability.
    """
    generator = np.random.default_rng(examples.seed)
    columns = linear_fusion.inputs
    lists = examples.lists(_as_matrix(examples.table, columns), np.zeros(0))

    is_dropped = _draw_dropout(generator, lists.sizes, len(linear_fusion.weights))
    feeds_input = np.zeros((len(linear_fusion.weights), len(columns)), bool)  # (modalities, inputs)
    for number, modality in enumerate(linear_fusion.weights):
        feeds_input[number] = [modality in owners_of(column) for column in columns]
    with_dropout = np.where(is_dropped @ feeds_input, np.nan, lists.inputs)

    pool_of_list = generator.permutation(len(lists.sizes)) // _QUERIES_PER_POOL
    pool_of_pair = np.repeat(pool_of_list, lists.sizes)
    by_pool = np.argsort(pool_of_pair, kind="stable")

    inputs = np.vstack([lists.inputs, with_dropout[by_pool]])
    relevant = np.append(lists.relevant, lists.relevant[by_pool])
    sizes = np.append(lists.sizes, np.bincount(pool_of_pair))
    initial_scores = linear_fusion.scores(pd.DataFrame(inputs, columns=columns))
    is_monotone = [not is_derived(column) or declaration_of(column).monotone for column in columns]
    return Lists(linear_fusion.fill_missing(inputs), relevant, sizes, initial_scores, is_monotone)


def _draw_dropout(generator: np.random.Generator, list_sizes: np.ndarray, modality_count: int) -> np.ndarray:
    """Choose the modalities to drop, as (pairs, modalities): some for whole lists, and some for single pairs."""
    by_list = generator.random((len(list_sizes), modality_count)) < _LIST_DROPOUT
    by_list[by_list.all(1)] = False  # no list loses them all
    is_dropped = np.repeat(by_list, list_sizes, axis=0)
    is_dropped |= generator.random(is_dropped.shape) < _PAIR_DROPOUT
    return is_dropped


def _neutral_values(table: pd.DataFrame, inputs: Sequence[str]) -> dict[str, float]:
    """Return what the trees read where each derived input is missing: a value between a mismatch and a match.

    Trees that could tell what is missing would learn the habits of their training data from it.
    """
    neutral = {}
    for column in filter(is_derived, inputs):
        declared = declaration_of(column).neutral
        neutral[column] = float(np.nan_to_num(table[column].median()) if declared == "median" else declared)
    return neutral


def _is_tree_input(column: str) -> bool:
    """Tell whether the trees read this column. They skip built-in raw scores, which shift between collections."""
    if not is_derived(column):
        return not is_built_in_feature(column)
    return kind_of(column) != SHARE and declaration_of(column).readers != "calibration"


def _columns_within(table: pd.DataFrame, modalities: Sequence[str]) -> list[str]:
    """Return the columns that depend on no modality but these."""
    return [column for column in table if set(owners_of(column)) <= set(modalities)]


def _diffusion_gains(table: pd.DataFrame, modalities: Sequence[str]) -> np.ndarray:
    """Return what each pair gains from covers of covers, as (pairs, modalities), with 0 where that is missing."""
    columns = [derived_column(name, "neighbours") for name in modalities]
    return np.nan_to_num(_as_matrix(table, columns))


def _as_matrix(table: pd.DataFrame, columns: Sequence[str]) -> np.ndarray:
    """Return these columns as float32, with NaN for any that the table lacks."""
    return table.reindex(columns=list(columns)).to_numpy(np.float32)
