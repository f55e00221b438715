"""The best matching passage of two phone strings, so that an excerpt or a medley finds its song."""

from collections.abc import Sequence

import numpy as np

from coverfuse.features.alignment import best_score, find_passage, kernel
from coverfuse.features.arrays import join_ragged, presence
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.passages import Passage, best_paths
from coverfuse.features.text.inventory import from_numbers, match_log_odds, to_ipa

# The offset keeps two unrelated texts of one language, whose phones are not random, from aligning throughout.
GAINS = np.round(5 * match_log_odds() - 0.7).astype(np.int16)
_GAP, _MATCH = 6, 10  # the cost of a skipped phone, and about the gain of a matched one
_BY_CHANCE = 20  # times the log of the number of places to start: about the best passage of strangers
_SHOWN_PHONES = 30  # of a passage, in a report
_HELD = 0.5  # seconds that a last phone lasts


class LocalAlignment(Scorer):
    """Smith-Waterman in which phones that sound alike cost less to swap. ``times`` are the phones' seconds."""

    def __init__(self, feature: Feature, numbers: Sequence[np.ndarray | None], times: Sequence[np.ndarray | None]):
        self.features, self.present, self.times = (feature,), presence(numbers), times
        self.numbers, self.starts = join_ragged(numbers)
        self.backwards = self.numbers[::-1].copy()  # so the last track comes first

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        return self._score(queries, candidates, self.numbers)[:, None]

    def chance(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        """The score against the candidate reversed, which keeps its language, length and repetition, not its song."""
        return self._score(queries, len(self.present) - 1 - candidates, self.backwards)

    def path_extents(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        shares = []
        for pair in zip(queries, candidates, strict=True):
            for track, (first, last) in zip(pair, self._passage(*pair), strict=True):
                times = self.times[track]
                places = np.arange(1, self.starts[track + 1] - self.starts[track] + 1) if times is None else times
                shares.append(places[[first, last]] / max(places[-1], 1))
        return np.reshape(shares, (-1, 2, 2))

    def _score(self, queries: np.ndarray, candidates: np.ndarray, against: np.ndarray) -> np.ndarray:
        theirs = self.starts if against is self.numbers else self.starts[-1] - self.starts[::-1]
        best = _align_pairs(queries, candidates, self.numbers, self.starts, against, theirs, GAINS)
        # By chance alone, the best passage grows with the logarithm of the number of places to start.
        places = np.diff(self.starts)[queries] * np.diff(theirs)[candidates]
        return np.log((best + _MATCH) / (_MATCH * np.log(2.0 + places)))

    def _passage(self, query: int, candidate: int) -> np.ndarray:
        """The first and last phone of the best passage, in the query and in the candidate."""
        ours, theirs = (self.numbers[self.starts[track] : self.starts[track + 1]] for track in (query, candidate))
        return np.reshape(find_passage(_profile(theirs, GAINS), ours, _GAP), (2, 2))

    def align(self, query: int, candidate: int, most: int) -> list[Passage]:
        ours, theirs = (self.numbers[self.starts[track] : self.starts[track + 1]] for track in (query, candidate))
        by_chance, passages = int(_BY_CHANCE * np.log(2.0 + len(ours) * len(theirs))), []
        for score, cells in best_paths(_profile(theirs, GAINS), ours, _GAP, by_chance, most):
            (start, end), (their_start, their_end) = (
                (np.nan, np.nan) if (times := self.times[track]) is None else times[places].tolist()
                for track, places in zip((query, candidate), cells.reshape(2, 2), strict=True)
            )
            phones = _last_phones(ours[: cells[1] + 1]), _last_phones(theirs[: cells[3] + 1])
            passages.append(
                Passage(start, end + _HELD, their_start, their_end + _HELD, score / by_chance, phones=phones)
            )
        return passages


def _last_phones(numbers: np.ndarray) -> str:
    return to_ipa(from_numbers(numbers[-_SHOWN_PHONES:]))


@kernel
def _align_pairs(
    queries: np.ndarray,
    candidates: np.ndarray,
    numbers: np.ndarray,
    starts: np.ndarray,
    their_numbers: np.ndarray,
    their_starts: np.ndarray,
    gains: np.ndarray,
) -> np.ndarray:
    scores = np.empty(len(queries), np.int64)
    for pair in range(len(queries)):
        query = numbers[starts[queries[pair]] : starts[queries[pair] + 1]]
        candidate = their_numbers[their_starts[candidates[pair]] : their_starts[candidates[pair] + 1]]
        scores[pair] = best_score(_profile(candidate, gains), query, _GAP)
    return scores


@kernel
def _profile(candidate: np.ndarray, gains: np.ndarray) -> np.ndarray:
    """Each phone's gains along the candidate."""
    profile = np.empty((len(gains), len(candidate)), np.int16)
    for phone in range(len(gains)):
        row, against = profile[phone], gains[phone]
        for j in range(len(candidate)):
            row[j] = against[candidate[j]]
    return profile
