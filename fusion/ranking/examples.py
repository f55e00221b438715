"""Labelled pairs to learn from, and their splits by work."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.eval.metrics import ranks_within
from coverfuse.eval.splits import assign_folds
from coverfuse.models.lambdamart import Lists

_HARD_NEGATIVES, _MOST_COVERS = 20, 30  # for each query


@dataclass(frozen=True)
class Examples:
    """A candidates table, sorted by query, and what is known of each pair."""

    table: pd.DataFrame
    queries: np.ndarray  # numbers from 0
    relevant: np.ndarray
    works: pd.Categorical  # of the query
    candidate_works: np.ndarray  # codes in the same categories; -1 if unknown
    seed: int = 0  # of the splits

    def split(self, folds: int, salt: str = "") -> list[tuple[np.ndarray, np.ndarray]]:
        """For each fold, the rows to train on and the rows to test. Training never sees a test work at all."""
        taught = np.unique(self.works.codes[self.relevant])
        if len(taught) < 2:
            raise InputError(f"training needs covers of at least 2 works, and there are {len(taught)}")
        names, folds, salt = self.works.categories, min(folds, len(taught)), f"{salt}{self.seed or ''}"
        fold_of = np.append(assign_folds(names, folds, salt=salt), -1)
        fold_of[taught] = assign_folds(names[taught], folds, salt=salt)  # so that every fold has covers
        ours, theirs = fold_of[self.works.codes], np.where(self.relevant, -1, fold_of[self.candidate_works])
        return [
            (np.flatnonzero((ours != fold) & (theirs != fold)), np.flatnonzero(ours == fold)) for fold in range(folds)
        ]

    def take(self, rows: np.ndarray) -> "Examples":
        known = (self.queries, self.relevant, self.works, self.candidate_works)
        return Examples(self.table.iloc[rows], *(own[rows] for own in known), self.seed)  # type: ignore[call-arg, arg-type]

    def hardest(self, rows: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Of these rows, each query's covers and its best-scored other candidates, if it has both."""
        queries, relevant = self.queries[rows], self.relevant[rows]
        kept = ranks_within(queries * 2 + relevant, scores[rows]) <= np.where(relevant, _MOST_COVERS, _HARD_NEGATIVES)
        both = (np.bincount(queries, relevant) > 0) & (np.bincount(queries, ~relevant) > 0)
        return rows[kept & both[queries]]

    def share(self, size: int = 0) -> float:
        """That of covers among ``size`` candidates for each query, or else among those that are listed."""
        return float(self.relevant.sum() / max(len(self.relevant), size * len(np.unique(self.queries))))

    def lists(self, inputs: np.ndarray, start: np.ndarray) -> Lists:
        return Lists(inputs, self.relevant, np.unique(self.queries, return_counts=True)[1], start)
