"""Learning to fuse: a weight for each modality's evidence, then LambdaMART on what those leave unexplained.

Starting the trees from the weighted evidence keeps them safe on small data. It also lets in features that
the training data lacked, by way of their modality's summary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.registry import BUILT_IN
from coverfuse.io.schema import features_of, is_derived, modality_of, summary_column
from coverfuse.models.lambdamart import Lists, TreeSettings, fit_weights, grow_trees
from coverfuse.ranking.evidence import evidence
from coverfuse.ranking.examples import Examples

if TYPE_CHECKING:
    import lightgbm

_FEW_WORKS, _TREES_FOR_FEW_WORKS = 12, 20  # with fewer works, none are held out to stop on


@dataclass(frozen=True)
class Fusion:
    """A way to score a candidates table. With no weights and no trees, it is training-free fusion."""

    weights: dict[str, float]
    inputs: Sequence[str] = ()
    trees: "lightgbm.Booster | None" = None

    def scores(self, table: pd.DataFrame) -> np.ndarray:
        scores = self._weighted(table).sum(1, dtype=float)
        return scores if self.trees is None else scores + self.trees.predict(_matrix(table, self.inputs))

    def shares(self, table: pd.DataFrame) -> pd.DataFrame:
        """Each modality's part of each score: its weighted evidence, and its inputs' SHAP values in the trees."""
        shares = pd.DataFrame(self._weighted(table).astype(float), table.index, list(self.weights))
        if self.trees is not None:
            parts = np.asarray(self.trees.predict(_matrix(table, self.inputs), pred_contrib=True))
            for name in self.weights:
                own = np.flatnonzero([modality_of(column) == name for column in self.inputs])
                shares[name] += parts[:, own].sum(1) + parts[:, -1] / len(self.weights)
        return shares

    def _weighted(self, table: pd.DataFrame) -> np.ndarray:
        return evidence(table, list(self.weights)) * np.array(list(self.weights.values()), np.float32)


def learn(examples: Examples, modalities: Sequence[str], settings: TreeSettings) -> Fusion:
    """Fit a fusion of these modalities to examples that ``hardest`` chose."""
    if not len(examples.table):
        raise InputError("training needs queries with both a cover and a non-cover among their candidates; add works")
    fitted = fit_weights(examples.lists(evidence(examples.table, modalities), np.zeros(0)))
    weights = dict(zip(modalities, fitted.tolist(), strict=True))
    # Our raw scores shift between collections, and between text and audio; the normalised ones do not.
    own = [column for column in examples.table if modality_of(column) in modalities]
    inputs = [column for column in own if is_derived(column) or modality_of(column) not in BUILT_IN]
    trees = _stop_early_and_refit(examples, lambda part: _with_blanks(part, weights, inputs), settings)
    return Fusion(weights, inputs, trees)


def learn_plain(examples: Examples, modalities: Sequence[str], settings: TreeSettings) -> Fusion:
    """The baseline: LambdaMART on the raw scores alone."""
    inputs = [name for name in features_of(examples.table) if modality_of(name) in modalities]

    def lists_of(part: Examples) -> Lists:
        return part.lists(_matrix(part.table, inputs), np.zeros(len(part.table)))

    return Fusion({}, inputs, _stop_early_and_refit(examples, lists_of, settings))


def cross_validate(
    examples: Examples,
    modalities: Sequence[str],
    settings: TreeSettings,
    folds: int,
    learner: Callable[[Examples, Sequence[str], TreeSettings], Fusion] = learn,
) -> np.ndarray:
    """Every pair's score from a fusion that was trained without the query's work."""
    examples = replace(examples, table=examples.table[[c for c in examples.table if modality_of(c) in modalities]])
    untrained, scores = evidence(examples.table, modalities).sum(1), np.empty(len(examples.table))
    for training, test in examples.split(folds):
        hardest = examples.take(examples.hardest(training, untrained))
        fusion = learner(hardest, modalities, settings)
        scores[test] = fusion.scores(examples.table.iloc[test])
    return scores


def _stop_early_and_refit(
    examples: Examples, lists_of: Callable[[Examples], Lists], settings: TreeSettings
) -> "lightgbm.Booster":
    trees = min(settings.trees, _TREES_FOR_FEW_WORKS)
    if len(np.unique(examples.works.codes)) >= _FEW_WORKS:
        training, held_out = (lists_of(examples.take(rows)) for rows in examples.split(4, "stopping")[0])
        trees = grow_trees(training, settings, held_out).best_iteration
    return grow_trees(lists_of(examples), replace(settings, trees=trees))


def _with_blanks(examples: Examples, weights: dict[str, float], inputs: Sequence[str]) -> Lists:
    """The lists, and a copy in which modalities are missing for whole lists and for single candidates.

    LightGBM reads NaN as 0 in an input that never had one, which would score an instrumental as a mismatch.
    """
    generator = np.random.default_rng(0)
    lists = examples.lists(_matrix(examples.table, inputs), np.zeros(0))
    blank = np.repeat(generator.random((len(lists.sizes), len(weights))) < 0.3, lists.sizes, axis=0)
    blank[blank.all(1)] = False
    blank |= generator.random(blank.shape) < 0.1
    owners = [list(weights).index(modality_of(column)) for column in inputs]
    summaries, weighted = examples.table[list(map(summary_column, weights))], Fusion(weights)
    return Lists(
        np.vstack([lists.inputs, np.where(blank[:, owners], np.nan, lists.inputs)]),
        np.tile(lists.relevant, 2),
        np.tile(lists.sizes, 2),
        np.concatenate([weighted.scores(summaries), weighted.scores(summaries.mask(blank))]),
    )


def _matrix(table: pd.DataFrame, inputs: Sequence[str]) -> np.ndarray:
    return table.reindex(columns=list(inputs)).to_numpy(np.float32)
