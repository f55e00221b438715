"""Labelled pairs to learn from, and their splits by work."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.eval.metrics import ranks_within
from coverfuse.eval.splits import assign_folds
from coverfuse.models.lambdamart import Lists

_HARD_NEGATIVES = 20  # how many of a query's best-scored non-covers are trained on
_MAX_COVERS = 30  # the most covers of one query that are trained on
_NO_FOLD = -1


@dataclass(frozen=True)
class Examples:
    """A candidates table, sorted by query, and what is known of each pair."""

    table: pd.DataFrame
    queries: np.ndarray  # numbers from 0
    relevant: np.ndarray  # true for covers
    works: pd.Categorical  # of the query
    candidate_works: np.ndarray  # codes in the same categories; -1 if unknown
    seed: int = 0  # of the splits

    def split(self, folds: int, salt: str = "") -> list[tuple[np.ndarray, np.ndarray]]:
        """Return, for each fold, the rows to train on and the rows to test.

        Training never sees a test work at all, even as a candidate. Another ``salt`` gives other folds.
        """
        works_with_covers = np.unique(self.works.codes[self.relevant])
        if len(works_with_covers) < 2:
            raise InputError(f"training needs covers of at least 2 works, and there are {len(works_with_covers)}")
        folds = min(folds, len(works_with_covers))
        salt = f"{salt}{self.seed or ''}"
        names = self.works.categories
        fold_of_work = np.append(assign_folds(names, folds, salt=salt), _NO_FOLD)  # an unknown work indexes the last
        # The works with covers are dealt out separately, so that every fold has some.
        fold_of_work[works_with_covers] = assign_folds(names[works_with_covers], folds, salt=salt)
        query_folds = fold_of_work[self.works.codes]
        candidate_folds = np.where(self.relevant, _NO_FOLD, fold_of_work[self.candidate_works])

        splits = []
        for fold in range(folds):
            training = np.flatnonzero((query_folds != fold) & (candidate_folds != fold))
            test = np.flatnonzero(query_folds == fold)
            splits.append((training, test))
        return splits

    def take(self, rows: np.ndarray) -> "Examples":
        """Return the examples in these rows."""
        return Examples(
            table=self.table.iloc[rows],
            queries=self.queries[rows],
            relevant=self.relevant[rows],
            works=self.works[rows],
            candidate_works=self.candidate_works[rows],
            seed=self.seed,
        )

    def hardest(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Pick from these rows each query's covers and its best-scored non-covers, if it has both."""
        queries = self.queries[rows]
        relevant = self.relevant[rows]
        query_and_label = queries * 2 + relevant  # a query's covers are ranked apart from its non-covers
        is_near_top = ranks_within(query_and_label, scores[rows]) <= np.where(relevant, _MAX_COVERS, _HARD_NEGATIVES)
        has_both = (np.bincount(queries, relevant) > 0) & (np.bincount(queries, ~relevant) > 0)
        return rows[is_near_top & has_both[queries]]

    def share(self, size: int = 0) -> float:
        """Return the share of covers among ``size`` candidates for each query, or else among the listed pairs."""
        pair_count = max(len(self.relevant), size * len(np.unique(self.queries)))
        return float(self.relevant.sum() / pair_count)

    def lists(self, inputs: np.ndarray, initial_scores: np.ndarray) -> Lists:
        """Group the pairs' ``inputs`` into a list for each query, as LambdaMART takes them."""
        _, list_sizes = np.unique(self.queries, return_counts=True)
        return Lists(inputs, self.relevant, list_sizes, initial_scores)
