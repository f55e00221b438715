"""Null distributions: what non-covers score on each built-in feature.

That depends on how much there is to compare, and on how alike the two tracks' languages are. Against its null, a
score is evidence that stands by itself: it is the same in any collection, or in none. ``recipes.default_ranker`` fits
the nulls.
"""

import functools
from dataclasses import dataclass

import numpy as np
from safetensors.numpy import load_file

from coverfuse.features.base import Scorer
from coverfuse.models.folders import WEIGHTS
from coverfuse.models.hub import BUNDLED

NULLS = "nulls"  # the bundled model's name, and its role in a manifest
_TAIL_QUANTILE = 0.99  # deviations are measured here, where false matches are, and not in the bulk
_TAIL_Z_SCORE = 2.326  # of that quantile in a normal distribution
_RIDGE = 1e-4  # the penalty on every squared coefficient but the intercept
_CHANCE = 2  # the column of the covariates that holds ``Scorer.chance``


def covariates(scorer: Scorer, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """Return what a null depends on, as (pairs, 3): the logs of the smaller and of the larger amount, and chance."""
    assert scorer.amounts is not None
    log_amounts = np.log1p(np.sort([scorer.amounts[queries], scorer.amounts[candidates]], axis=0))
    chance = scorer.chance(queries, candidates)
    if chance is None:
        chance = np.zeros(len(queries))
    return np.column_stack([*log_amounts, chance])


@dataclass(frozen=True)
class Null:
    """The non-covers' mean and log standard deviation, each a quadratic in the amounts plus a line in chance."""

    mean: np.ndarray  # the coefficients of the mean
    spread: np.ndarray  # the coefficients of the log standard deviation
    bounds: np.ndarray  # (2, 3): the range of the covariates that it was fitted on. Past them it stays level.

    def z_scores(self, scores: np.ndarray, pair_covariates: np.ndarray) -> np.ndarray:
        """Standardise the ``scores`` of pairs that have these ``covariates``."""
        design = _design_matrix(pair_covariates, self.bounds)
        return (scores - design @ self.mean) / np.exp(design @ self.spread)

    @classmethod
    def fit(cls, scores: np.ndarray, pair_covariates: np.ndarray, weights: np.ndarray) -> "Null":
        """Fit a null to non-covers' ``scores``: the mean by least squares, and the spread by quantile regression."""
        bounds = _covariate_bounds(pair_covariates)
        design = _design_matrix(pair_covariates, bounds)
        weights = weights / weights.sum()
        ridge = _RIDGE * np.diag([0, *np.ones(design.shape[1] - 1)])
        weighted_design = design.T * weights
        mean = np.linalg.solve(weighted_design @ design + ridge, weighted_design @ scores)
        spread = _fit_spread(scores - design @ mean, design, weights, ridge)
        return cls(mean, spread, bounds)


def _covariate_bounds(pair_covariates: np.ndarray) -> np.ndarray:
    """Return the lowest and the highest value of each covariate that a null follows, as (2, 3)."""
    low, high = np.quantile(pair_covariates, [0.001, 0.999], axis=0)
    low[_CHANCE] = np.median(pair_covariates[:, _CHANCE])  # chance may raise the bar, and never lower it
    high[_CHANCE] += (high[_CHANCE] - low[_CHANCE]) / 2  # a language may be more repetitive than any in the data
    return np.stack([low, high])


def _fit_spread(residuals: np.ndarray, design: np.ndarray, weights: np.ndarray, ridge: np.ndarray) -> np.ndarray:
    """Fit the coefficients of the log standard deviation to the upper tail of the ``residuals``.

    The loss is the pinball loss of their logs, so that pairs of every scale count alike.
    """
    from scipy.optimize import minimize

    deviations = residuals / _TAIL_Z_SCORE
    log_deviations = np.log(deviations.clip(1e-9))

    def loss_and_gradient(spread: np.ndarray) -> tuple[float, np.ndarray]:
        errors = log_deviations - design @ spread
        slopes = np.where(errors > 0, _TAIL_QUANTILE, _TAIL_QUANTILE - 1) * weights
        loss = float(slopes @ errors + spread @ ridge @ spread)
        return loss, 2 * ridge @ spread - slopes @ design

    intercept = np.log(np.quantile(deviations, _TAIL_QUANTILE))
    initial = np.append(intercept, np.zeros(design.shape[1] - 1))
    return minimize(loss_and_gradient, initial, jac=True).x


def _design_matrix(pair_covariates: np.ndarray, bounds: np.ndarray) -> np.ndarray:
    """Return the regression's terms, as (pairs, 7), of the covariates clipped to ``bounds`` and scaled to [-1, 1]."""
    half_ranges = np.maximum(np.ptp(bounds, axis=0) / 2, 1e-9)
    scaled = (pair_covariates.clip(*bounds) - bounds.mean(0)) / half_ranges
    smaller, larger, chance = scaled.T
    return np.column_stack([np.ones(len(scaled)), smaller, larger, smaller**2, larger**2, smaller * larger, chance])


@functools.cache
def bundled_nulls() -> dict[str, Null]:
    """Load the bundled nulls, by feature column."""
    arrays = load_file(BUNDLED / NULLS / WEIGHTS)
    columns = {name.rpartition("/")[0] for name in arrays}
    return {
        column: Null(arrays[f"{column}/mean"], arrays[f"{column}/spread"], arrays[f"{column}/bounds"])
        for column in columns
    }
