"""Score normalisation: from a pair's score to z-scores, as seen from its query and from its candidate.

A score may be remarkable for one track and usual for a hub, which resembles many. Scoring every track against a
cohort shows that hubness. For a feature that has a null, the cohort only refines the null's z-score, within bounds.
For any other it is all there is to go by (z-norm, as in speaker verification).
"""

import numpy as np

from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Feature

COHORT_SIZE = 64
_TRIMMED = 0.1  # the top of a list may be covers, which must not raise the bar for themselves
_POOLED = 0.2  # the share of a track's variance that is the collection's, which steadies it
_TYPICAL_PAIRS = 20  # a feature's typical values count as much as this many pairs
_LISTED = 2.5  # deviations: about how far a system's top candidates stand above unrelated tracks
_LIKELY_COVER = 3.5  # a z-score against the null. Such a track of the cohort is not taken for a stranger.
_NULL_TRACKS = 12  # the null counts as much as this many strangers
_SHIFTS, _SCALES = (-0.75, 1.25), (0.7, 1.4)  # the most that they move it and stretch it
_VOUCHED = 12  # times as far
_ABOVE = 0.4  # the mean square of a usual track's z-scores above its mean


class Reference:
    """The scores that each track's pairs are judged against. ``owners`` are track numbers below ``size``."""

    def __init__(self, owners: np.ndarray, scores: np.ndarray, size: int):
        known = ~np.isnan(scores)
        self.keys = np.sort(_sort_keys(owners[known], scores[known]))
        self.counts = np.bincount(owners[known], minlength=size)
        self.ends = np.cumsum(self.counts)
        owners = np.repeat(np.arange(size), self.counts)
        scores = _scores_of(self.keys).astype(float)
        caps = self.ends - 1 - np.minimum(np.ceil(_TRIMMED * self.counts), self.counts // 3).astype(int)
        scores = np.minimum(scores, scores[caps[owners]])
        self.means = np.bincount(owners, scores, size) / self.counts.clip(1)
        self.squares = np.bincount(owners, (scores - self.means[owners]) ** 2, size)

    def pooled(self, tracks: np.ndarray, typical: tuple[float, float] | None) -> tuple[float, float]:
        """The mean and variance over some tracks' scores, drawn towards the typical ones when they are few."""
        counts, means = self.counts[tracks], self.means[tracks]
        weight, (mean, deviation) = (_TYPICAL_PAIRS, typical) if typical else (1e-9, (0, 0))
        # With one or two other tracks there is no telling a cover from the norm.
        counts = counts * (counts > 2) if typical else counts
        total = counts.sum() + weight
        centre = (counts @ means + weight * mean) / total
        spread = self.squares[tracks] @ (counts > 0) + counts @ (means - centre) ** 2 + weight * deviation**2
        return centre, max(spread / total, (deviation / 4) ** 2, 1e-30)

    def z_scores(self, owners: np.ndarray, scores: np.ndarray, pooled: tuple[float, float]) -> np.ndarray:
        trust = np.maximum(self.counts - 2, 0) / (self.counts + 2)
        means = trust * self.means + (1 - trust) * pooled[0]
        trust *= 1 - _POOLED
        variances = trust * self.squares / self.counts.clip(1) + (1 - trust) * pooled[1]
        return ((scores - means[owners]) / np.sqrt(variances)[owners]).astype(np.float32)

    def better(self, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """How many of its owner's references beat each score."""
        return self.ends[owners] - np.searchsorted(self.keys, _sort_keys(owners, scores), "right")

    def reciprocal_ranks(self, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """1 / rank, as if every reference were ``COHORT_SIZE`` long."""
        ranks = 1 + self.better(owners, scores) * COHORT_SIZE / self.counts[owners].clip(1)
        return np.where(np.isnan(scores), np.nan, 1 / ranks).astype(np.float32)


def _sort_keys(owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Integers that sort by owner, then score: one fast sort and search then serve every list at once."""
    bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
    return (owners.astype(np.int64) << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) + 2**31


def _scores_of(keys: np.ndarray) -> np.ndarray:
    bits = (keys & 0xFFFFFFFF) - 2**31
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int32).view(np.float32)


class RefinedNull:
    """z-scores against a null, set beside what each track usually scores. ``cohort`` is (tracks, cohort) of them.

    ``judge`` has those of the modality's leading feature. Where it is another, and vouches for the strangers, they
    may move this one further: a collection can share a vocabulary without sharing any song.
    """

    def __init__(self, cohort: np.ndarray, judge: np.ndarray | None):
        strangers = ((cohort if judge is None else judge) < _LIKELY_COVER) & ~np.isnan(cohort)
        freedom = np.array([1, 1 if judge is None else _VOUCHED])
        self.reference = Reference(strangers.nonzero()[0], cohort[strangers], len(cohort))
        self.counts = self.reference.counts + _NULL_TRACKS
        self.shifts = (np.where(strangers, cohort, 0).sum(1) / self.counts).clip(*_SHIFTS * freedom)
        above = np.where(strangers, cohort - self.shifts[:, None], 0).clip(0)
        self.scales = np.sqrt(((above**2).sum(1) / _ABOVE + _NULL_TRACKS) / self.counts).clip(*_SCALES * freedom**0.5)

    def z_scores(self, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """A pair cannot be much less related than strangers are, even in another script."""
        return ((scores - self.shifts[owners]) / self.scales[owners]).clip(-2).astype(np.float32)

    def reciprocal_ranks(self, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        expected = _NULL_TRACKS / (1 + np.exp(1.9 * scores.clip(-20, 20)))  # a logistic stands in for the null's tail
        better = self.reference.better(owners, scores) + expected
        return (1 / (1 + better * COHORT_SIZE / self.counts[owners])).astype(np.float32)


class ZNorm:
    """z-scores against a reference alone, which is drawn towards the ``pooled`` mean and variance."""

    def __init__(self, reference: Reference, pooled: tuple[float, float], offset: float = 0):
        self.reference, self.pooled, self.offset = reference, pooled, np.float32(offset)
        self.reciprocal_ranks = reference.reciprocal_ranks

    def z_scores(self, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.reference.z_scores(owners, scores, self.pooled) + self.offset


class Normaliser:
    """One feature's references, for tracks as queries and as candidates."""

    def __init__(self, by_query: RefinedNull | ZNorm, by_candidate: RefinedNull | ZNorm):
        self.by_query, self.by_candidate = by_query, by_candidate

    @classmethod
    def from_null(cls, cohort_scores: np.ndarray, judge: np.ndarray | None) -> "Normaliser":
        """The scores are (tracks, cohort, sides): as the query and, if that differs, as the candidate."""
        sides = [RefinedNull(side, judge) for side in np.moveaxis(cohort_scores, 2, 0)]
        return cls(sides[0], sides[-1])

    @classmethod
    def from_cohort(cls, cohort_scores: np.ndarray, cohort: np.ndarray, feature: Feature) -> "Normaliser":
        size = len(cohort_scores)
        owners = np.repeat(np.arange(size), len(cohort))
        sides = [Reference(owners, side.ravel(), size) for side in np.moveaxis(cohort_scores, 2, 0)]
        pooled = sides[0].pooled(cohort, feature.typical)
        return cls(ZNorm(sides[0], pooled), ZNorm(sides[-1], pooled))

    @classmethod
    def from_lists(cls, pairs: Pairs, scores: np.ndarray, size: int) -> "Normaliser":
        """For a system that scored only its own lists, which are then all that there is to go by."""
        by_query, by_candidate = Reference(pairs.queries, scores, size), Reference(pairs.candidates, scores, size)
        pooled = by_query.pooled(np.arange(size), None)
        return cls(ZNorm(by_query, pooled, _LISTED), ZNorm(by_candidate, pooled, _LISTED))
