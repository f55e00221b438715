"""From a score to a likelihood ratio, and from a list's ratios to the probability that each pair is a cover.

A query may have no cover in the collection, or nothing but covers. So its share of covers is not taken from training:
it is inferred from its own list, under a wide prior.
"""

import itertools
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.schema import derived_column, joint_owner, modalities_of, summary_column

NO_EVIDENCE = -50.0  # the score of a pair that no modality can compare: it ranks below any that one can
_LOG_RATIO_LIMIT = 30  # log ratios are clipped to this size on their way to a probability
# We do not know how many covers a query has, so the prior averages over several counts, from none to nearly every
# track. Among n candidates, a count c stands for a share of c / (c + n). For a single candidate, the odds are even.
_COVER_COUNTS = np.array([1e-9, 1, 3, 10, 30, 100, 1000])
_COUNT_PRIORS = np.array([0.284, 0.3, 0.217, 0.12, 0.05, 0.024, 0.005])  # the prior probability of each count
# A song on stock chords resembles many at once. So only what a log ratio has beyond this margin raises the query's
# share of covers, and with it the probabilities of the query's other pairs.
_SUPPORT_MARGIN = 4.0
_KNOTS = 7  # the points of a calibration curve
_SLOPE_PENALTY = 0.1  # the weight of a curve's squared slopes in its loss
_MIN_PAIRS_PER_CLASS = 150  # the covers, and the non-covers, that a kind of query needs for a curve of its own


@dataclass(frozen=True)
class Calibration:
    """A rising, piecewise linear curve from scores to log-likelihood ratios. It goes on straight beyond its knots."""

    scores: list[float]  # at the knots
    log_ratios: list[float]  # at the knots
    surest: float = 50.0  # the highest log ratio that the number of training examples supports

    @classmethod
    def fit(cls, scores: np.ndarray, relevant: np.ndarray, shares: np.ndarray | float) -> "Calibration":
        """Fit a curve to cross-validated ``scores`` by logistic regression.

        ``relevant`` is true for covers, and ``shares`` is the share of covers among all candidates.
        """
        has_evidence = scores != NO_EVIDENCE
        scores = scores[has_evidence]
        relevant = relevant[has_evidence]
        if relevant.all() or not relevant.any():
            raise InputError("training needs both covers and other pairs that some modality can judge")
        shares = np.broadcast_to(shares, has_evidence.shape)[has_evidence]
        shares = np.clip(shares, 1e-9, 0.99)

        knots = _place_knots(scores, relevant)
        log_ratios = _fit_knot_values(knots, scores, relevant, shares)
        non_cover_count = float((relevant * (1 / shares - 1)).sum())  # with those that were never listed
        return cls(knots.tolist(), log_ratios.tolist(), float(np.log(3 + non_cover_count / 3)))

    def log_ratio(self, scores: np.ndarray, untrained_ratios: np.ndarray | float = 0) -> np.ndarray:
        """Convert scores to log-likelihood ratios.

        A ratio exceeds ``surest`` only as far as that of training-free fusion, in ``untrained_ratios``, does.
        """
        knots = np.array(self.scores)
        knot_values = np.array(self.log_ratios)
        slopes = np.diff(knot_values) / np.diff(knots)
        below_first_knot = slopes[0] * np.minimum(scores - knots[0], 0)
        above_last_knot = slopes[-1] * np.maximum(scores - knots[-1], 0)
        log_ratios = np.interp(scores, knots, knot_values) + (below_first_knot + above_last_knot)
        return np.minimum(log_ratios, np.maximum(self.surest, untrained_ratios))


def _place_knots(scores: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Spread the knots from the median non-cover to a high-scoring cover, most closely where the two overlap."""
    non_cover_scores = scores[~relevant]
    low = np.quantile(non_cover_scores, 0.5)
    high = np.quantile(scores[relevant], 0.9)
    even_odds = np.quantile(non_cover_scores, 1 - min(0.3, relevant.mean() / 3))  # roughly
    knots = np.linspace(low, max(high, low + 1), _KNOTS)
    overlap_end = min(max(2 * even_odds - low, low + 0.5), knots[-1])
    knots[1:-1] = np.linspace(low, overlap_end, _KNOTS)[1:-1]
    return knots


def _fit_knot_values(knots: np.ndarray, scores: np.ndarray, relevant: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """Return the log ratio at each knot. The parameters are the first knot's value and each segment's rise."""
    from scipy.optimize import minimize
    from scipy.special import expit, logit

    widths = np.diff(knots)
    # (pairs, segments): how much of each segment lies below the score. The two outer segments have no outer end.
    passed = (scores[:, None] - knots[:-1]) / widths
    passed = passed.clip([-np.inf, *np.zeros(_KNOTS - 2)], [*np.ones(_KNOTS - 2), np.inf])
    prior_log_odds = logit(shares)

    def loss_and_gradient(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        rises = parameters[1:]
        log_odds = parameters[0] + passed @ rises + prior_log_odds
        cross_entropy = (np.logaddexp(0, log_odds) - relevant * log_odds).sum()
        errors = expit(log_odds) - relevant
        # Where examples are few, two penalties keep a slope close to its neighbours', and modest in size.
        slopes = rises / widths
        bends = np.diff(slopes)
        loss = cross_entropy + bends @ bends + _SLOPE_PENALTY * slopes @ slopes
        penalty_gradient = (2 * _SLOPE_PENALTY * slopes - 2 * np.diff(bends, prepend=0, append=0)) / widths
        return loss, np.append(errors.sum(), errors @ passed + penalty_gradient)

    initial = np.append(-3, np.ones(_KNOTS - 1))
    bounds = [(None, None), *[(1e-3, None)] * (_KNOTS - 1)]  # every segment rises
    return minimize(loss_and_gradient, initial, jac=True, bounds=bounds).x.cumsum()


@dataclass(frozen=True)
class Calibrations:
    """A curve for each kind of query that was common enough in training, and under ``""`` one for any other kind."""

    curves: dict[str, Calibration]
    within_lists: bool = False  # whether its non-covers came from other systems' lists, and not from a collection

    @classmethod
    def fit(
        cls, kinds: pd.Categorical, scores: np.ndarray, relevant: np.ndarray, shares: np.ndarray | float
    ) -> "Calibrations":
        """Fit the curves. ``kinds`` are the pairs' ``query_kinds``, and the rest is as in ``Calibration.fit``."""
        shares = np.broadcast_to(shares, scores.shape)
        curves = {"": Calibration.fit(scores, relevant, shares)}
        if len(kinds.categories) <= 1:
            return cls(curves)
        for kind in kinds.categories:
            is_of_kind = (kinds == kind) & (scores != NO_EVIDENCE)
            labels = relevant[is_of_kind]
            if min(labels.sum(), (~labels).sum()) >= _MIN_PAIRS_PER_CLASS:
                curves[kind] = Calibration.fit(scores[is_of_kind], labels, shares[is_of_kind])
        return cls(curves)

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> "Calibrations":
        curves = {kind: Calibration(**curve) for kind, curve in saved["curves"].items()}
        return cls(curves, saved["within_lists"])

    def unbounded(self) -> "Calibrations":
        """Lift the limit that the size of the training set puts on the ratios.

        The bundled curves need this: in a large catalogue, a pair needs a ratio that no training set could support.
        """
        curves = {kind: Calibration(curve.scores, curve.log_ratios) for kind, curve in self.curves.items()}
        return replace(self, curves=curves)

    def log_ratios(
        self, kinds: pd.Categorical, scores: np.ndarray, untrained_ratios: np.ndarray | float = 0
    ) -> np.ndarray:
        """Convert each pair's score by the curve for its query's kind; see ``Calibration.log_ratio``."""
        untrained_ratios = np.broadcast_to(untrained_ratios, scores.shape)
        ratios = np.empty(len(scores))
        for code, kind in enumerate(kinds.categories):
            is_of_kind = kinds.codes == code
            curve = self.curves.get(kind, self.curves[""])
            ratios[is_of_kind] = curve.log_ratio(scores[is_of_kind], untrained_ratios[is_of_kind])
        return np.where(scores == NO_EVIDENCE, -_LOG_RATIO_LIMIT, ratios)


def query_kinds(table: pd.DataFrame, queries: np.ndarray) -> pd.Categorical:
    """Return, for each pair of a candidates table, its query's kind: the modalities that score anything in its list.

    ``queries`` numbers the pairs' queries from 0. A mismatch says more of a whole song than of a clip, so clips are
    kinds of their own, such as ``audio+clip``.
    """
    names = sorted(modalities_of(table))
    flags = [np.bincount(queries, table[summary_column(name)].notna()) > 0 for name in names]  # (names, queries)
    clip_columns = table.filter([derived_column(name, "clip") for name in names]).to_numpy(np.float32)
    if clip_columns.size:
        has_clips = np.bincount(queries, (clip_columns == 1).any(1)) > 0
        has_whole_songs = np.bincount(queries, (clip_columns == 0).any(1)) > 0
        names.append("clip")
        flags.append(has_clips & ~has_whole_songs)
    kinds = [joint_owner(*itertools.compress(names, query_flags)) for query_flags in zip(*flags, strict=True)]
    return pd.Categorical(kinds)[queries]


def probabilities(queries: np.ndarray, log_ratios: np.ndarray, size: int = 0) -> np.ndarray:
    """Return the probability that each pair is a cover, given the log ratios of its query's whole list.

    Each query has ``size`` candidates; by default, just those that it lists.
    """
    _, list_of_pair, list_lengths = np.unique(queries, return_inverse=True, return_counts=True)
    candidate_counts = np.maximum(list_lengths, size)
    log_ratios = log_ratios.clip(-_LOG_RATIO_LIMIT, _LOG_RATIO_LIMIT)
    # If a share s of the candidates are covers, a pair has a likelihood of 1 + s * support.
    support = np.exp(log_ratios - log_ratios.clip(0, _SUPPORT_MARGIN)) - 1
    shares = _COVER_COUNTS[:, None] / (_COVER_COUNTS[:, None] + candidate_counts)  # (counts, queries)
    posteriors = _share_posteriors(shares, support, list_of_pair, candidate_counts - list_lengths)

    # A pair's prior comes from the rest of its list, so its own likelihood is divided out of each posterior.
    cover_priors = np.zeros(len(support))
    non_cover_priors = np.zeros(len(support))
    for share, posterior in zip(shares, posteriors, strict=True):
        pair_shares = share[list_of_pair]
        leave_one_out = posterior[list_of_pair] / (1 + pair_shares * support)
        cover_priors += leave_one_out * pair_shares
        non_cover_priors += leave_one_out * (1 - pair_shares)
    odds = cover_priors / non_cover_priors * np.exp(log_ratios)
    return odds / (1 + odds)


def _share_posteriors(
    shares: np.ndarray, support: np.ndarray, list_of_pair: np.ndarray, unlisted_counts: np.ndarray
) -> np.ndarray:
    """Return the unnormalised posterior of each share of covers, as (counts, queries).

    A list's weakest pair stands for each of the candidates that were not listed.
    """
    weakest_support = np.zeros(len(unlisted_counts))
    np.minimum.at(weakest_support, list_of_pair, support)
    log_posteriors = np.log(_COUNT_PRIORS)[:, None] + unlisted_counts * np.log1p(shares * weakest_support)
    log_posteriors += [np.bincount(list_of_pair, np.log1p(share[list_of_pair] * support)) for share in shares]
    return np.exp(log_posteriors - log_posteriors.max(0))
