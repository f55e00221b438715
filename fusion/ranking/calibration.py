"""From a score to a likelihood ratio, and from a list's ratios to the probability that each pair is a cover.

A query may have no cover in the collection, or nothing else. So its share of covers is not taken from training: it is
inferred from its own list, under a wide prior.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.schema import derived_column, joint_owner, modalities_of, summary_column

NO_EVIDENCE = -50.0  # the score of a pair that no modality can judge: it ranks below any that one can
# How many covers a query has for each collection's worth of strangers, and how likely that is beforehand.
# For a single candidate, the odds are even.
_COVERS = np.array([1e-9, 1, 3, 10, 30, 100, 1000])
_CHANCES = np.array([0.284, 0.3, 0.217, 0.12, 0.05, 0.024, 0.005])
# A song on stock chords resembles many at once. So only what a log ratio has beyond this vouches for other pairs.
_DOUBT = 4.0
_KNOTS, _FEWEST_COVERS = 7, 150


@dataclass(frozen=True)
class Calibration:
    """A rising line through some points, which goes on straight beyond them."""

    scores: list[float]
    log_ratios: list[float]
    surest: float = 50.0  # the log ratio that so many examples can vouch for

    @classmethod
    def fit(cls, scores: np.ndarray, relevant: np.ndarray, shares: np.ndarray | float) -> "Calibration":
        """By logistic regression on cross-validated scores. ``shares`` is that of covers among all candidates."""
        from scipy.optimize import minimize
        from scipy.special import expit, logit

        judged = scores != NO_EVIDENCE
        if relevant[judged].all() or not relevant[judged].any():
            raise InputError("training needs both covers and other pairs that some modality can judge")
        scores, relevant, shares = scores[judged], relevant[judged], np.broadcast_to(shares, judged.shape)[judged]
        low, high = np.quantile(scores[~relevant], 0.5), np.quantile(scores[relevant], 0.9)
        middle = np.quantile(scores[~relevant], 1 - min(0.3, relevant.mean() / 3))  # about where the odds are even
        knots = np.linspace(low, max(high, low + 1), _KNOTS)
        knots[1:-1] = np.linspace(low, min(max(2 * middle - low, low + 0.5), knots[-1]), _KNOTS)[1:-1]
        climbs = (scores[:, None] - knots[:-1]) / np.diff(knots)
        climbs = climbs.clip([-np.inf, *np.zeros(_KNOTS - 2)], [*np.ones(_KNOTS - 2), np.inf])
        prior = logit(np.clip(shares, 1e-9, 0.99))

        def loss(parameters: np.ndarray) -> tuple[float, np.ndarray]:
            odds = parameters[0] + climbs @ parameters[1:] + prior
            errors = expit(odds) - relevant
            # Where examples are few, the slope keeps to its neighbours', and to a modest size.
            slopes = parameters[1:] / np.diff(knots)
            bends = np.diff(slopes)
            pulls = (0.2 * slopes - 2 * np.diff(bends, prepend=0, append=0)) / np.diff(knots)
            value = (np.logaddexp(0, odds) - relevant * odds).sum() + bends @ bends + 0.1 * slopes @ slopes
            return value, np.append(errors.sum(), errors @ climbs + pulls)

        bounds = [(None, None), *[(1e-3, None)] * (_KNOTS - 1)]
        fitted = minimize(loss, np.append(-3, np.ones(_KNOTS - 1)), jac=True, bounds=bounds).x
        strangers = float((relevant * (1 / np.clip(shares, 1e-9, 0.99) - 1)).sum())
        return cls(knots.tolist(), fitted.cumsum().tolist(), float(np.log(3 + strangers / 3)))

    def log_ratio(self, scores: np.ndarray, otherwise: np.ndarray | float = 0) -> np.ndarray:
        """It goes past ``surest`` only as far as the evidence would ``otherwise`` go."""
        x, y = np.array(self.scores), np.array(self.log_ratios)
        slopes = np.diff(y) / np.diff(x)
        beyond = slopes[0] * np.minimum(scores - x[0], 0) + slopes[-1] * np.maximum(scores - x[-1], 0)
        return np.minimum(np.interp(scores, x, y) + beyond, np.maximum(self.surest, otherwise))


@dataclass(frozen=True)
class Calibrations:
    """One for each set of modalities that queries had often enough, and under ``""`` one for any other."""

    curves: dict[str, Calibration]
    within_lists: bool = False  # whether its strangers were those of other systems' lists, and not of a collection

    @classmethod
    def fit(
        cls, kinds: pd.Categorical, scores: np.ndarray, relevant: np.ndarray, shares: np.ndarray | float
    ) -> "Calibrations":
        """``kinds`` are the pairs' ``query_kinds``."""
        shares = np.broadcast_to(shares, scores.shape)
        curves = {"": Calibration.fit(scores, relevant, shares)}
        for kind in kinds.categories if len(kinds.categories) > 1 else ():
            own = (kinds == kind) & (scores != NO_EVIDENCE)
            if min(relevant[own].sum(), (~relevant[own]).sum()) >= _FEWEST_COVERS:
                curves[kind] = Calibration.fit(scores[own], relevant[own], shares[own])
        return cls(curves)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibrations":
        return cls({kind: Calibration(**curve) for kind, curve in saved["curves"].items()}, saved["within_lists"])

    def unbounded(self) -> "Calibrations":
        """For the bundled ones: in a large catalogue, a pair needs a ratio that no training set could vouch for."""
        return replace(self, curves={kind: Calibration(c.scores, c.log_ratios) for kind, c in self.curves.items()})

    def log_ratios(self, kinds: pd.Categorical, scores: np.ndarray, otherwise: np.ndarray | float = 0) -> np.ndarray:
        ratios, otherwise = np.empty(len(scores)), np.broadcast_to(otherwise, scores.shape)
        for number, kind in enumerate(kinds.categories):
            own = kinds.codes == number
            ratios[own] = self.curves.get(kind, self.curves[""]).log_ratio(scores[own], otherwise[own])
        return np.where(scores == NO_EVIDENCE, -30, ratios)


def query_kinds(table: pd.DataFrame, queries: np.ndarray) -> pd.Categorical:
    """For each pair of a candidates table, the modalities that judge anything in its query's list.

    A mismatch says more of a whole song than of a clip, so clips are kinds of their own.
    """
    names = sorted(modalities_of(table))
    judging = [np.bincount(queries, table[summary_column(name)].notna()) > 0 for name in names]
    clip_flags = table.filter([derived_column(name, "clip") for name in names]).to_numpy(np.float32)
    if clip_flags.size:
        has_clips = np.bincount(queries, (clip_flags == 1).any(1)) > 0
        has_whole_songs = np.bincount(queries, (clip_flags == 0).any(1)) > 0
        names.append("clip")
        judging.append(has_clips & ~has_whole_songs)
    kinds = pd.Categorical([joint_owner(*itertools.compress(names, own)) for own in zip(*judging, strict=True)])
    return kinds[queries]


def probabilities(queries: np.ndarray, log_ratios: np.ndarray, size: int = 0) -> np.ndarray:
    """Of each pair being a cover, among ``size`` candidates; by default, among those that its query lists."""
    _, owners, listed = np.unique(queries, return_inverse=True, return_counts=True)
    log_ratios, sizes = log_ratios.clip(-30, 30), np.maximum(listed, size)
    hints = np.exp(log_ratios - log_ratios.clip(0, _DOUBT)) - 1  # what each pair says of the share
    weakest = np.zeros(len(listed))  # stands for the candidates that were not listed
    np.minimum.at(weakest, owners, hints)
    shares = _COVERS[:, None] / (_COVERS[:, None] + sizes)  # (hypotheses, queries)
    fits = np.log(_CHANCES)[:, None] + (sizes - listed) * np.log1p(shares * weakest)
    fits += [np.bincount(owners, np.log1p(share[owners] * hints)) for share in shares]
    covers, strangers = np.zeros((2, len(hints)))
    for share, belief in zip(shares, np.exp(fits - fits.max(0)), strict=True):
        by_the_others = belief[owners] / (1 + share[owners] * hints)
        covers += by_the_others * share[owners]
        strangers += by_the_others * (1 - share[owners])
    odds = covers / strangers * np.exp(log_ratios)
    return odds / (1 + odds)
