"""Context: how a pair's score stands among its query's other scores, and among its candidate's.

A score of 0.3 may be remarkable for one track and usual for a hub. Context is what lets scores be added
up, and a ranker be carried to another collection. In a candidates table, feature ``m.f`` brings the columns
``m.f@query`` and ``m.f@candidate`` (z-scores) and ``m.f@query_rank`` and ``m.f@candidate_rank``
(reciprocal ranks); modality ``m`` brings ``m@summary``, a weighted mean of its z-scores.
"""

from collections.abc import Mapping

import numpy as np
import pandas as pd

SAMPLE_SIZE = 64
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
        """1 / rank, as if every reference were ``SAMPLE_SIZE`` long."""
        better = self.ends[owners] - np.searchsorted(self.keys, _sort_keys(owners, scores), "right")
        ranks = 1 + better * SAMPLE_SIZE / self.counts[owners].clip(1)
        return np.where(np.isnan(scores), np.nan, 1 / ranks).astype(np.float32)


def _sort_keys(owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Integers that sort by owner, then score: one fast sort and search then serve every list at once."""
    bits = (scores.astype(np.float32) + 0).view(np.int32).astype(np.int64)
    return (owners.astype(np.int64) << 32) + np.where(bits < 0, bits ^ 0x7FFFFFFF, bits) + 2**31


def _scores_of(keys: np.ndarray) -> np.ndarray:
    bits = (keys & 0xFFFFFFFF) - 2**31
    return np.where(bits < 0, bits ^ 0x7FFFFFFF, bits).astype(np.int32).view(np.float32)


class Context:
    """One feature's references, for tracks as queries and as candidates."""

    def __init__(self, by_query: Reference, by_candidate: Reference, pooled: tuple[float, float]):
        self.by_query, self.by_candidate, self.pooled = by_query, by_candidate, pooled

    def columns(
        self, name: str, queries: np.ndarray, candidates: np.ndarray, scores: np.ndarray
    ) -> dict[str, np.ndarray]:
        columns = {name: scores}
        for side, reference, owners in (
            ("query", self.by_query, queries),
            ("candidate", self.by_candidate, candidates),
        ):
            columns[f"{name}@{side}"] = self.z_scores(reference, owners, scores)
            columns[f"{name}@{side}_rank"] = reference.reciprocal_ranks(owners, scores)
        return columns

    def z_scores(self, reference: Reference, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return reference.z_scores(owners, scores, self.pooled)


class ListContext(Context):
    """For a system that scored only its own lists, which are then all the context there is."""

    def __init__(self, queries: np.ndarray, candidates: np.ndarray, scores: np.ndarray, size: int):
        by_query = Reference(queries, scores, size)
        super().__init__(by_query, Reference(candidates, scores, size), by_query.pooled(np.arange(size), None))

    def z_scores(self, reference: Reference, owners: np.ndarray, scores: np.ndarray) -> np.ndarray:
        return super().z_scores(reference, owners, scores) + np.float32(_LISTED)


def summarise(columns: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """A modality's summary: the weighted mean of the z-scores that it has, with their long tails drawn in."""
    total = share = np.float32(0)
    for name, weight in weights.items():
        z = 4 * np.arcsinh((columns[f"{name}@query"] + columns[f"{name}@candidate"]) / 8)
        total, share = total + weight * np.nan_to_num(z), share + weight * ~np.isnan(z)
    return (total / np.where(share > 0, share, np.nan)).astype(np.float32)


def features_of(table: pd.DataFrame) -> list[str]:
    """The ``modality.feature`` columns of a candidates table."""
    return [column for column in table.columns if "." in column and "@" not in column]


def modalities_of(table: pd.DataFrame) -> list[str]:
    return list(dict.fromkeys(map(modality_of, features_of(table))))


def modality_of(column: str) -> str:
    return column.replace("@", ".").split(".")[0]


def with_list_context(table: pd.DataFrame) -> pd.DataFrame:
    """The candidates table, with context from its own lists for the modalities that have none."""
    bare = [name for name in features_of(table) if f"{modality_of(name)}@summary" not in table]
    codes, ids = pd.factorize(pd.concat([table["query"], table["candidate"]])) if bare else (np.zeros(0), [])
    queries, candidates = np.split(codes, 2)
    columns: dict[str, np.ndarray] = {}
    for name in bare:
        scores = table[name].to_numpy(np.float32)
        columns |= ListContext(queries, candidates, scores, len(ids)).columns(name, queries, candidates, scores)
    for modality in dict.fromkeys(map(modality_of, bare)):
        columns[f"{modality}@summary"] = summarise(columns, {n: 1 for n in bare if modality_of(n) == modality})
    return table.assign(**columns)
