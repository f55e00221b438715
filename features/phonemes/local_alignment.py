"""The best matching passage of two phone strings, so that an excerpt or a medley finds its song."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from coverfuse.features.alignment import align, kernel
from coverfuse.features.arrays import join_ragged, presence
from coverfuse.features.base import CLIP_SECONDS, Feature, Scorer
from coverfuse.features.phonemes.inventory import from_numbers, match_log_odds, to_ipa

# The offset keeps two unrelated texts of one language, whose phones are not random, from aligning throughout.
GAINS = np.round(5 * match_log_odds() - 0.7).astype(np.int16)
_GAP, _MATCH = 6, 10  # the cost of a skipped phone, and about the gain of a matched one


class LocalAlignment(Scorer):
    """Smith-Waterman in which phones that sound alike cost less to swap. ``times`` are the phones' seconds."""

    def __init__(self, feature: Feature, numbers: Sequence[np.ndarray | None], times: Sequence[np.ndarray | None]):
        self.features, self.present, self.times = (feature,), presence(numbers), times
        self.numbers, self.starts = join_ragged(numbers)
        self.clips = self.present & [t is not None and t.max(initial=0) < CLIP_SECONDS for t in times]

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        best = _align_pairs(queries, candidates, self.numbers, self.starts, GAINS)[:, :1]
        # By chance alone, the best passage grows with the logarithm of the number of places to start.
        lengths = np.diff(self.starts)
        return np.log((best + _MATCH) / (_MATCH * np.log(2.0 + lengths[queries] * lengths[candidates]))[:, None])

    def _last_match(self, query: int, candidate: int) -> tuple[int, int]:
        """Where in each track's phones the best passage ends."""
        _, row, column = _align_pairs(np.array([query]), np.array([candidate]), self.numbers, self.starts, GAINS)[0]
        return row, column

    def illustrate(self, query: int, candidate: int) -> dict[str, Any]:
        ends = zip((query, candidate), self._last_match(query, candidate), strict=True)
        passages = (self.numbers[self.starts[track] :][: end + 1][-30:] for track, end in ends)
        return {"phones": tuple(to_ipa(from_numbers(passage)) for passage in passages)}

    def locate(self, query: int, candidate: int) -> float:
        query_times, candidate_times = self.times[query], self.times[candidate]
        if query_times is None or candidate_times is None:
            return np.nan
        row, column = self._last_match(query, candidate)
        return max(0.0, float(candidate_times[column] - query_times[row]))


@kernel
def _align_pairs(
    queries: np.ndarray, candidates: np.ndarray, numbers: np.ndarray, starts: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    results = np.empty((len(queries), 3), np.int64)
    for pair in range(len(queries)):
        candidate = numbers[starts[candidates[pair]] : starts[candidates[pair] + 1]]
        profile = np.empty((len(gains), len(candidate)), np.int16)  # each phone's gains along the candidate
        for phone in range(len(gains)):
            row, against = profile[phone], gains[phone]
            for j in range(len(candidate)):
                row[j] = against[candidate[j]]
        query = numbers[starts[queries[pair]] : starts[queries[pair] + 1]]
        results[pair, 0], results[pair, 1], results[pair, 2] = align(profile, query, _GAP)
    return results
