"""Score normalisation: from a pair's score to z-scores, as seen from its query and from its candidate.

A score may be remarkable for one track and usual for a hub, which resembles many. Scoring every track against a
cohort shows that hubness. For a feature that has a null, the cohort only refines the null's z-score, within bounds.
For any other it is all there is to go by (z-norm, as in speaker verification).

Throughout, ``tracks`` gives for each of some ``scores`` the number of the track from whose side it is seen.
"""

import numpy as np

from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Feature

COHORT_SIZE = 64  # the tracks that every track is scored against

# For a feature without a null:
_WINSORISED_SHARE = 0.1  # the top of a list is capped: it may be covers, which must not raise the bar for themselves
_POOLED_VARIANCE_SHARE = 0.2  # this much of a track's variance is the collection's, which steadies it
_TYPICAL_PRIOR_PAIRS = 20  # a feature's typical values count as much as this many pairs
_LISTED_Z_OFFSET = 2.5  # about how many deviations a system's top candidates stand above unrelated tracks

# For a feature with a null:
_LIKELY_COVER_Z_SCORE = 3.5  # a cohort track that reaches this against the null is not taken for a non-cover
_NULL_PRIOR_TRACKS = 12  # the null counts as much as this many non-covers of the cohort
_SHIFT_LIMITS = (-0.75, 1.25)  # how far the cohort may move the null's mean, down and up
_SCALE_LIMITS = (0.7, 1.4)  # how far it may shrink and stretch the null's deviation
_SHIFT_LIMIT_FACTOR = 12  # widens the upper limits when the lead feature confirms the non-covers
_USUAL_UPPER_MEAN_SQUARE = 0.4  # the mean square of a usual track's z-scores above its mean
_MIN_Z_SCORE = -2  # a pair cannot be much less related than non-covers are, even in another script


class Reference:
    """The reference scores of each of ``size`` tracks, against which its pairs are measured."""

    def __init__(self, tracks: np.ndarray, scores: np.ndarray, size: int):
        is_scored = ~np.isnan(scores)
        self.keys = np.sort(_sort_keys(tracks[is_scored], scores[is_scored]))
        self.counts = np.bincount(tracks[is_scored], minlength=size)
        self.ends = np.cumsum(self.counts)  # where each track's keys end

        sorted_tracks = np.repeat(np.arange(size), self.counts)
        sorted_scores = _scores_of(self.keys).astype(float)
        capped_counts = np.minimum(np.ceil(_WINSORISED_SHARE * self.counts), self.counts // 3).astype(int)
        cap_positions = self.ends - 1 - capped_counts
        winsorised = np.minimum(sorted_scores, sorted_scores[cap_positions[sorted_tracks]])
        self.means = np.bincount(sorted_tracks, winsorised, size) / self.counts.clip(1)
        self.sums_of_squares = np.bincount(sorted_tracks, (winsorised - self.means[sorted_tracks]) ** 2, size)

    def pooled_moments(self, tracks: np.ndarray, typical: tuple[float, float] | None) -> tuple[float, float]:
        """Return the mean and variance of all these tracks' scores.

        When the scores are few, both are drawn towards the ``typical`` mean and deviation.
        """
        counts = self.counts[tracks]
        means = self.means[tracks]
        if typical:
            prior_weight: float = _TYPICAL_PRIOR_PAIRS
            prior_mean, prior_deviation = typical
            counts = np.where(counts > 2, counts, 0)  # one or two other tracks cannot tell a cover from the norm
        else:
            prior_weight = 1e-9
            prior_mean = prior_deviation = 0
        total_weight = counts.sum() + prior_weight
        mean = (counts @ means + prior_weight * prior_mean) / total_weight
        within_tracks = self.sums_of_squares[tracks] @ (counts > 0)
        between_tracks = counts @ (means - mean) ** 2
        variance = (within_tracks + between_tracks + prior_weight * prior_deviation**2) / total_weight
        return mean, max(variance, (prior_deviation / 4) ** 2, 1e-30)

    def z_scores(self, tracks: np.ndarray, scores: np.ndarray, pooled_moments: tuple[float, float]) -> np.ndarray:
        """Standardise scores by their tracks' means and variances. The fewer references, the more the pooled count."""
        pooled_mean, pooled_variance = pooled_moments
        mean_weights = np.maximum(self.counts - 2, 0) / (self.counts + 2)
        means = mean_weights * self.means + (1 - mean_weights) * pooled_mean
        variance_weights = mean_weights * (1 - _POOLED_VARIANCE_SHARE)
        weighted_variances = variance_weights * self.sums_of_squares / self.counts.clip(1)
        variances = weighted_variances + (1 - variance_weights) * pooled_variance
        return ((scores - means[tracks]) / np.sqrt(variances)[tracks]).astype(np.float32)

    def count_higher(self, tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Count, for each score, the references of its track that are higher."""
        return self.ends[tracks] - np.searchsorted(self.keys, _sort_keys(tracks, scores), "right")

    def reciprocal_ranks(self, tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return 1 / rank among the references, as if every track had ``COHORT_SIZE`` of them."""
        ranks = 1 + self.count_higher(tracks, scores) * COHORT_SIZE / self.counts[tracks].clip(1)
        return np.where(np.isnan(scores), np.nan, 1 / ranks).astype(np.float32)


def _sort_keys(tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Pack tracks and scores into integers that sort by track, and then by score.

    One fast sort and one search then serve every track's list at once.
    """
    bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)  # adding 0 turns -0.0 into 0.0
    return (tracks.astype(np.int64) << 32) + _flip_negatives(bits) + 2**31


def _scores_of(keys: np.ndarray) -> np.ndarray:
    """Unpack the scores from ``_sort_keys``."""
    bits = (keys & 0xFFFFFFFF) - 2**31
    return _flip_negatives(bits).astype(np.int32).view(np.float32)


def _flip_negatives(bits: np.ndarray) -> np.ndarray:
    """Make the bits of float32 values sort as the values do. Doing it again undoes it."""
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits)


class RefinedNull:
    """Shifts and scales z-scores against a null by what each track scores against the cohort's non-covers.

    ``cohort_scores`` is (tracks, cohort) of such z-scores. ``lead_scores`` is the same for the modality's lead feature,
    if that is another one. It then decides which are non-covers, and those may move this feature further: a collection
    can share a vocabulary without sharing any song.
    """

    def __init__(self, cohort_scores: np.ndarray, lead_scores: np.ndarray | None):
        deciding_scores = cohort_scores if lead_scores is None else lead_scores
        is_non_cover = (deciding_scores < _LIKELY_COVER_Z_SCORE) & ~np.isnan(cohort_scores)
        limit_factors = np.array([1, 1 if lead_scores is None else _SHIFT_LIMIT_FACTOR])  # for the lower and the upper
        self.reference = Reference(is_non_cover.nonzero()[0], cohort_scores[is_non_cover], len(cohort_scores))
        self.counts = self.reference.counts + _NULL_PRIOR_TRACKS

        shifts = np.where(is_non_cover, cohort_scores, 0).sum(1) / self.counts
        self.shifts = shifts.clip(*(_SHIFT_LIMITS * limit_factors))
        upper_deviations = np.where(is_non_cover, cohort_scores - self.shifts[:, None], 0).clip(0)
        variances = ((upper_deviations**2).sum(1) / _USUAL_UPPER_MEAN_SQUARE + _NULL_PRIOR_TRACKS) / self.counts
        self.scales = np.sqrt(variances).clip(*(_SCALE_LIMITS * limit_factors**0.5))

    def z_scores(self, tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return ((scores - self.shifts[tracks]) / self.scales[tracks]).clip(_MIN_Z_SCORE).astype(np.float32)

    def reciprocal_ranks(self, tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """Return 1 / rank among the cohort's non-covers and the null's, as if together they were ``COHORT_SIZE``."""
        # A logistic curve stands in for the null's tail.
        higher_in_null = _NULL_PRIOR_TRACKS / (1 + np.exp(1.9 * scores.clip(-20, 20)))
        higher = self.reference.count_higher(tracks, scores) + higher_in_null
        return (1 / (1 + higher * COHORT_SIZE / self.counts[tracks])).astype(np.float32)


class ZNorm:
    """Gives z-scores against a reference alone, drawn towards the pooled mean and variance, plus an ``offset``."""

    def __init__(self, reference: Reference, pooled_moments: tuple[float, float], offset: float = 0):
        self.reference = reference
        self.pooled_moments = pooled_moments
        self.offset = np.float32(offset)

    def z_scores(self, tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.reference.z_scores(tracks, scores, self.pooled_moments) + self.offset

    def reciprocal_ranks(self, tracks: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return self.reference.reciprocal_ranks(tracks, scores)


class Normaliser:
    """One feature's normalisation, for tracks as queries and as candidates."""

    def __init__(self, by_query: RefinedNull | ZNorm, by_candidate: RefinedNull | ZNorm):
        self.by_query = by_query
        self.by_candidate = by_candidate

    @classmethod
    def from_null(cls, cohort_scores: np.ndarray, lead_scores: np.ndarray | None) -> "Normaliser":
        """Make the normaliser of a feature that has a null; see ``RefinedNull``.

        ``cohort_scores`` is (tracks, cohort, sides): with the track as the query and, if that differs, the candidate.
        """
        sides = [RefinedNull(side, lead_scores) for side in np.moveaxis(cohort_scores, 2, 0)]
        return cls(sides[0], sides[-1])

    @classmethod
    def from_cohort(cls, cohort_scores: np.ndarray, cohort: np.ndarray, feature: Feature) -> "Normaliser":
        """Make the normaliser of a feature without a null, from raw scores of shape (tracks, cohort, sides)."""
        size = len(cohort_scores)
        tracks = np.repeat(np.arange(size), len(cohort))
        sides = [Reference(tracks, side.ravel(), size) for side in np.moveaxis(cohort_scores, 2, 0)]
        moments = sides[0].pooled_moments(cohort, feature.typical)
        return cls(ZNorm(sides[0], moments), ZNorm(sides[-1], moments))

    @classmethod
    def from_lists(cls, pairs: Pairs, scores: np.ndarray, size: int) -> "Normaliser":
        """Make the normaliser of a system that scored only its own lists, which are then all that there is to go by."""
        by_query = Reference(pairs.queries, scores, size)
        by_candidate = Reference(pairs.candidates, scores, size)
        moments = by_query.pooled_moments(np.arange(size), None)
        return cls(ZNorm(by_query, moments, _LISTED_Z_OFFSET), ZNorm(by_candidate, moments, _LISTED_Z_OFFSET))
