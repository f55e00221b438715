"""Score normalisation: how a pair's score stands among its query's scores against a cohort, and its candidate's.

A score of 0.3 may be remarkable for one track and usual for a hub, which resembles many. Z-norm, as in speaker
verification, removes that hubness. It lets scores be added up, and a ranker be carried to another collection. In a
candidates table, feature ``m.f`` brings the columns ``m.f@query`` and ``m.f@candidate`` (z-scores) and
``m.f@query_rank`` and ``m.f@candidate_rank`` (reciprocal ranks).
"""

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Feature
from coverfuse.io.schema import derived_column, features_of, modalities_of, split_column, summary_column
from coverfuse.ranking.summary import summarise

COHORT_SIZE = 64
_TRIMMED = 0.1  # the top of a list may be covers, which must not raise the bar for themselves
_POOLED = 0.2  # the share of a track's variance that is the collection's, which steadies it
_TYPICAL_PAIRS = 20  # a feature's typical values count as much as this many pairs
_LISTED = 2.5  # deviations: about how far a system's top candidates stand above unrelated tracks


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

    def reciprocal_ranks(self, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        """1 / rank, as if every reference were ``COHORT_SIZE`` long."""
        better = self.ends[owners] - np.searchsorted(self.keys, _sort_keys(owners, scores), "right")
        ranks = 1 + better * COHORT_SIZE / self.counts[owners].clip(1)
        return np.where(np.isnan(scores), np.nan, 1 / ranks).astype(np.float32)


def _sort_keys(owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Integers that sort by owner, then score: one fast sort and search then serve every list at once."""
    bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
    return (owners.astype(np.int64) << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) + 2**31


def _scores_of(keys: np.ndarray) -> np.ndarray:
    bits = (keys & 0xFFFFFFFF) - 2**31
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int32).view(np.float32)


class Normaliser:
    """One feature's references, for tracks as queries and as candidates."""

    def __init__(self, by_query: Reference, by_candidate: Reference, pooled: tuple[float, float], offset: float = 0):
        self.by_query, self.by_candidate, self.pooled, self.offset = by_query, by_candidate, pooled, np.float32(offset)

    @classmethod
    def from_cohort(cls, scores: np.ndarray, cohort: np.ndarray, feature: Feature) -> "Normaliser":
        """``scores`` are (tracks, cohort, sides): as the query and, if that differs, as the candidate."""
        owners = np.repeat(np.arange(len(scores)), len(cohort))
        sides = [Reference(owners, side.ravel(), len(scores)) for side in np.moveaxis(scores, 2, 0)]
        return cls(sides[0], sides[-1], sides[0].pooled(cohort, feature.typical))

    @classmethod
    def from_lists(cls, pairs: Pairs, scores: np.ndarray, size: int) -> "Normaliser":
        """For a system that scored only its own lists, which are then all that there is to go by."""
        by_query, by_candidate = Reference(pairs.queries, scores, size), Reference(pairs.candidates, scores, size)
        return cls(by_query, by_candidate, by_query.pooled(np.arange(size), None), _LISTED)

    def columns(self, column: str, pairs: Pairs, scores: np.ndarray) -> dict[str, np.ndarray]:
        """A feature's column, and those derived from it."""
        queries, candidates = pairs.queries, pairs.candidates
        return {
            column: scores,
            derived_column(column, "query"): self.by_query.z_scores(queries, scores, self.pooled) + self.offset,
            derived_column(column, "query_rank"): self.by_query.reciprocal_ranks(queries, scores),
            derived_column(column, "candidate"): self.by_candidate.z_scores(candidates, scores, self.pooled)
            + self.offset,
            derived_column(column, "candidate_rank"): self.by_candidate.reciprocal_ranks(candidates, scores),
        }


def normalised_by_lists(table: pd.DataFrame) -> pd.DataFrame:
    """The candidates table, with the modalities that have no summary normalised by its own lists."""
    bare = [name for name in modalities_of(table) if summary_column(name) not in table]
    if not bare:
        return table
    codes, ids = pd.factorize(pd.concat([table["query"], table["candidate"]]))
    pairs = Pairs(*np.split(codes, 2))
    columns: dict[str, np.ndarray] = {}
    for modality in bare:
        features = {column: Feature(split_column(column)[1]) for column in features_of(table, modality)}
        for column in features:
            scores = table[column].to_numpy(np.float32)
            columns |= Normaliser.from_lists(pairs, scores, len(ids)).columns(column, pairs, scores)
        columns[summary_column(modality)] = summarise(columns, features)
    return table.assign(**columns)
