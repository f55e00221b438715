"""What strangers score on each of our features, given how much there is to judge by and how alike their languages are.

Against its null, a score is evidence that stands by itself: it is the same in any collection, or in none.
``recipes.default_ranker`` fits the nulls.
"""

import functools
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file

from coverfuse.features.base import Scorer
from coverfuse.models.folders import WEIGHTS
from coverfuse.models.hub import BUNDLED

NULLS = "nulls"  # the bundled model's name, and its role in a manifest
_TAIL, _TAIL_Z = 0.99, 2.326  # deviations are measured here, where false matches are, and not in the bulk


def covariates(scorer: Scorer, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """(pairs, 3): the log of the smaller and of the larger amount, and the scorer's own figure of chance."""
    assert scorer.amounts is not None
    amounts = np.log1p(np.sort([scorer.amounts[queries], scorer.amounts[candidates]], axis=0))
    chance = scorer.chance(queries, candidates)
    return np.column_stack([*amounts, np.zeros(len(queries)) if chance is None else chance])


@dataclass(frozen=True)
class Null:
    """A mean and the log of a deviation, each a quadratic in the amounts plus a line in chance."""

    mean: np.ndarray
    spread: np.ndarray
    bounds: np.ndarray  # (2, 3): the covariates that it was fitted on. Past them it stays level.

    def z_scores(self, scores: np.ndarray, known: np.ndarray) -> np.ndarray:
        terms = _terms(known, self.bounds)
        return (scores - terms @ self.mean) / np.exp(terms @ self.spread)

    @classmethod
    def fit(cls, scores: np.ndarray, known: np.ndarray, weights: np.ndarray) -> "Null":
        """From strangers' ``scores`` and covariates, by least squares and then by quantile regression."""
        from scipy.optimize import minimize

        bounds = np.quantile(known, [0.001, 0.999], axis=0)
        bounds[0, 2] = np.median(known[:, 2])  # chance may raise the bar, and never lower it
        bounds[1, 2] += (bounds[1, 2] - bounds[0, 2]) / 2  # a language may be more repetitive than any that it saw
        terms, weights = _terms(known, bounds), weights / weights.sum()
        ridge = 1e-4 * np.diag([0, *np.ones(terms.shape[1] - 1)])
        mean = np.linalg.solve(terms.T * weights @ terms + ridge, terms.T * weights @ scores)
        excess = (scores - terms @ mean) / _TAIL_Z

        def loss(spread: np.ndarray) -> tuple[float, np.ndarray]:
            """The pinball loss of log residuals, so that pairs of every scale count alike."""
            errors = np.log(excess.clip(1e-9)) - terms @ spread
            slopes = np.where(errors > 0, _TAIL, _TAIL - 1) * weights
            return float(slopes @ errors + spread @ ridge @ spread), 2 * ridge @ spread - slopes @ terms

        start = np.append(np.log(np.quantile(excess, _TAIL)), np.zeros(terms.shape[1] - 1))
        return cls(mean, minimize(loss, start, jac=True).x, bounds)


def _terms(known: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    scaled = (known.clip(*bounds) - bounds.mean(0)) / np.maximum(np.ptp(bounds, axis=0) / 2, 1e-9)
    fewer, more, chance = scaled.T
    return np.column_stack([np.ones(len(known)), fewer, more, fewer**2, more**2, fewer * more, chance])


@functools.cache
def bundled_nulls() -> dict[str, Null]:
    """By feature column."""
    arrays = load_file(BUNDLED / NULLS / WEIGHTS)
    columns = {name.rpartition("/")[0] for name in arrays}
    return {column: Null(*(arrays[f"{column}/{part}"] for part in ("mean", "spread", "bounds"))) for column in columns}
