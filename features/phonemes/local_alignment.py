"""The best matching passage of two phone strings, so that an excerpt or a medley finds its song."""

from collections.abc import Sequence

import numpy as np

from coverfuse.features.alignment import best_score, find_passage, kernel
from coverfuse.features.arrays import join_ragged, presence
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.passages import Passage, best_paths
from coverfuse.features.text.inventory import from_numbers, match_log_odds, to_ipa

# (phones, phones): what aligning two phones adds to a path. The offset keeps two unrelated texts of one language,
# whose phones are not random, from aligning throughout.
GAINS = np.round(5 * match_log_odds() - 0.7).astype(np.int16)
_GAP = 6  # the cost of a skipped phone
_MATCH_GAIN = 10  # about the gain of a matched phone
_CHANCE_SCORE_FACTOR = 20  # times the log of the number of places to start: about the best passage of non-covers
_SHOWN_PHONES = 30  # how many of a passage's phones a report shows
_LAST_PHONE_SECONDS = 0.5  # how long the last phone of a passage is taken to last


class LocalAlignment(Scorer):
    """Smith-Waterman alignment, in which phones that sound alike cost less to swap.

    For each track, ``numbers`` has its phones, and ``times`` their seconds if they were heard in audio.
    """

    def __init__(self, feature: Feature, numbers: Sequence[np.ndarray | None], times: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = presence(numbers)
        self.times = times
        self.phones, self.starts = join_ragged(numbers)
        # Reversing them all at once reverses each track, and also the order of the tracks.
        self.reversed_phones = self.phones[::-1].copy()
        self.reversed_starts = self.starts[-1] - self.starts[::-1]

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self._score(queries, candidates, self.phones, self.starts)[:, None]

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """Score against the candidate reversed, which keeps its language, length and repetition, but not its song."""
        reversed_candidates = len(self.present) - 1 - candidates
        return self._score(queries, reversed_candidates, self.reversed_phones, self.reversed_starts)

    def path_extents(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        extents = []
        for query, candidate in zip(queries, candidates, strict=True):
            cells = find_passage(_profile(self._phones_of(candidate), GAINS), self._phones_of(query), _GAP)
            query_first, query_last, candidate_first, candidate_last = cells
            extents.append(self._extent(query, query_first, query_last))
            extents.append(self._extent(candidate, candidate_first, candidate_last))
        return np.reshape(extents, (-1, 2, 2))

    def align(self, query: int, candidate: int, most: int) -> list[Passage]:
        query_phones = self._phones_of(query)
        candidate_phones = self._phones_of(candidate)
        chance_score = int(_CHANCE_SCORE_FACTOR * np.log(2.0 + len(query_phones) * len(candidate_phones)))
        passages = []
        for score, cells in best_paths(_profile(candidate_phones, GAINS), query_phones, _GAP, chance_score, most):
            query_first, query_last, candidate_first, candidate_last = cells
            start, end = self._seconds(query, query_first, query_last)
            candidate_start, candidate_end = self._seconds(candidate, candidate_first, candidate_last)
            shown = (_shown_phones(query_phones, query_last), _shown_phones(candidate_phones, candidate_last))
            passages.append(Passage(start, end, candidate_start, candidate_end, score / chance_score, phones=shown))
        return passages

    def _score(
        self, queries: np.ndarray, candidates: np.ndarray, candidate_phones: np.ndarray, candidate_starts: np.ndarray
    ) -> np.ndarray:
        """Return the log of each pair's best path score, relative to what chance would give."""
        path_scores = _align_pairs(
            queries, candidates, self.phones, self.starts, candidate_phones, candidate_starts, GAINS
        )
        # By chance alone, the best path grows with the logarithm of the number of cells in which it may start.
        cell_counts = np.diff(self.starts)[queries] * np.diff(candidate_starts)[candidates]
        return np.log((path_scores + _MATCH_GAIN) / (_MATCH_GAIN * np.log(2.0 + cell_counts)))

    def _phones_of(self, track: int) -> np.ndarray:
        return self.phones[self.starts[track] : self.starts[track + 1]]

    def _extent(self, track: int, first: int, last: int) -> np.ndarray:
        """Return how far into a track two of its phones lie, as shares of its time, or else of its phones."""
        positions = self.times[track]
        if positions is None:
            positions = np.arange(1, len(self._phones_of(track)) + 1)
        return positions[[first, last]] / max(positions[-1], 1)

    def _seconds(self, track: int, first: int, last: int) -> tuple[float, float]:
        """Return when a track's phone ``first`` starts and its phone ``last`` ends; NaN if it has no times."""
        times = self.times[track]
        if times is None:
            return np.nan, np.nan
        return float(times[first]), float(times[last]) + _LAST_PHONE_SECONDS


def _shown_phones(phones: np.ndarray, last: int) -> str:
    """Return the phones that lead up to the one at position ``last``, in IPA."""
    return to_ipa(from_numbers(phones[: last + 1][-_SHOWN_PHONES:]))


@kernel
def _align_pairs(
    queries: np.ndarray,
    candidates: np.ndarray,
    query_phones: np.ndarray,
    query_starts: np.ndarray,
    candidate_phones: np.ndarray,
    candidate_starts: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    """Return the score of each pair's best path. The phones and their starts are as ``join_ragged`` gives them."""
    scores = np.empty(len(queries), np.int64)
    for pair in range(len(queries)):
        query = query_phones[query_starts[queries[pair]] : query_starts[queries[pair] + 1]]
        candidate = candidate_phones[candidate_starts[candidates[pair]] : candidate_starts[candidates[pair] + 1]]
        scores[pair] = best_score(_profile(candidate, gains), query, _GAP)
    return scores


@kernel
def _profile(candidate: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Return the gain of every possible phone at each position of the candidate, as (phones, positions)."""
    profile = np.empty((len(gains), len(candidate)), np.int16)
    for phone in range(len(gains)):
        row, phone_gains = profile[phone], gains[phone]
        for j in range(len(candidate)):
            row[j] = phone_gains[candidate[j]]
    return profile
