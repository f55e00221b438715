"""Learning to fuse: a weight for each modality's evidence, then LambdaMART on what those leave unexplained.

Starting the trees from the weighted evidence keeps them safe on small data. It also lets in features that
the training data lacked, by way of their modality's summary.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from coverfuse.context import features_of, modality_of
from coverfuse.errors import InputError
from coverfuse.eval.metrics import ranks_within
from coverfuse.eval.splits import assign_folds
from coverfuse.models.lambdamart import Lists, TreeSettings, fit_weights, grow_trees
from coverfuse.options import BUILT_IN
from coverfuse.untrained import evidence

if TYPE_CHECKING:
    import lightgbm

_HARD_NEGATIVES, _MOST_COVERS = 20, 30  # for each query
_FEW_WORKS, _TREES_FOR_FEW_WORKS = 12, 20  # with fewer works, none are held out to stop on


@dataclass(frozen=True)
class Examples:
    """A candidates table, sorted by query, and what is known of each pair."""

    table: pd.DataFrame
    queries: np.ndarray  # numbers from 0
    relevant: np.ndarray
    works: pd.Categorical  # of the query
    candidate_works: np.ndarray  # codes in the same categories; -1 if unknown

    def split(self, folds: int, salt: str = "") -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the rows to train on and the rows to test. Training never sees a test work at all."""
        taught = np.unique(self.works.codes[self.relevant])
        if len(taught) < 2:
            raise InputError(f"training needs covers of at least 2 works, and there are {len(taught)}")
        names, folds = self.works.categories, min(folds, len(taught))
        fold_of = np.append(assign_folds(names, folds, salt=salt), -1)
        fold_of[taught] = assign_folds(names[taught], folds, salt=salt)  # so that every fold has covers
        ours, theirs = fold_of[self.works.codes], np.where(self.relevant, -1, fold_of[self.candidate_works])
        return [
            (np.flatnonzero((ours != fold) & (theirs != fold)), np.flatnonzero(ours == fold)) for fold in range(folds)
        ]

    def take(self, rows: np.ndarray) -> "Examples":
        return Examples(
            self.table.iloc[rows], self.queries[rows], self.relevant[rows], self.works[rows], self.candidate_works[rows]
        )

    def hardest(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Of these rows, each query's covers and its best-scored other candidates, if it has both."""
        queries, relevant = self.queries[rows], self.relevant[rows]
        kept = ranks_within(queries * 2 + relevant, scores[rows]) <= np.where(relevant, _MOST_COVERS, _HARD_NEGATIVES)
        both = (np.bincount(queries, relevant) > 0) & (np.bincount(queries, ~relevant) > 0)
        return rows[kept & both[queries]]

    def lists(self, inputs: np.ndarray, start: np.ndarray) -> Lists:
        return Lists(inputs, self.relevant, np.unique(self.queries, return_counts=True)[1], start)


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
    # Our raw scores shift between collections, and between text and audio; their context does not.
    inputs = [
        c for c in examples.table if modality_of(c) in modalities and ("@" in c or modality_of(c) not in BUILT_IN)
    ]
    return Fusion(
        weights, inputs, _stop_early_and_refit(examples, lambda part: _with_blanks(part, weights, inputs), settings)
    )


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
        fusion = learner(examples.take(examples.hardest(training, untrained)), modalities, settings)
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
    summaries, weighted = examples.table[[f"{name}@summary" for name in weights]], Fusion(weights)
    return Lists(
        np.vstack([lists.inputs, np.where(blank[:, owners], np.nan, lists.inputs)]),
        np.tile(lists.relevant, 2),
        np.tile(lists.sizes, 2),
        np.concatenate([weighted.scores(summaries), weighted.scores(summaries.mask(blank))]),
    )


def _matrix(table: pd.DataFrame, inputs: Sequence[str]) -> np.ndarray:
    return table.reindex(columns=list(inputs)).to_numpy(np.float32)
