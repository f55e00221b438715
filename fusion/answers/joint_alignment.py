"""Aligns harmony, sung sounds and their rhythm along one path.

Each of the three finds some likeness somewhere in any two songs. Only a cover has them at the same moments, so a
passage that is weak in each may still stand out. A track's sequence is its heard phones, with rests where it has none.
"""

from dataclasses import dataclass

import numpy as np

from coverfuse.features.alignment import best_score, kernel
from coverfuse.features.audio.harmony import Harmony
from coverfuse.features.text.inventory import PHONES, match_log_odds

_REST = len(PHONES)  # the symbol of a rest
_REST_SECONDS = 0.5
# Gains are in tenths of a log-likelihood ratio.
_PHONE_GAINS = 10 * np.pad(match_log_odds(), (0, 1)).astype(np.float32)  # a rest gains nothing
_RHYTHM_GAIN = 1.5  # for two symbols that last equally long
_RHYTHM_LOSS = 5  # for each unit of the log of the ratio of their lengths
_GAP_COST = 6


@dataclass(frozen=True)
class Timeline:
    """A track's phones and rests in order, with the harmony under each."""

    symbols: np.ndarray
    log_lengths: np.ndarray  # the log of the seconds from each symbol to the next
    harmony: Harmony

    @classmethod
    def of(cls, chroma: np.ndarray, local: np.ndarray, phones: np.ndarray, times: np.ndarray, end: float) -> "Timeline":
        """Build it from a track's arrays. ``times`` are the phones' seconds, and ``end`` is the track's length."""
        ticks = np.arange(_REST_SECONDS / 2, end, _REST_SECONDS)
        reach = 0.75 * _REST_SECONDS
        rests = ticks[times.searchsorted(ticks - reach) == times.searchsorted(ticks + reach)]
        times = np.append(times, rests).astype(np.float32)
        symbols = np.append(phones, np.full(len(rests), _REST))[times.argsort()]
        times.sort()
        log_lengths = np.log(np.diff(times, append=times[-1] + _REST_SECONDS) + 0.1)
        return cls(symbols, log_lengths, Harmony.at(times, chroma, local))


def joint_scores(query: Timeline, candidate: Timeline) -> np.ndarray:
    """Return the logs of the best path's score, of that against the reversed candidate, and of the query's length."""
    harmony_gains = query.harmony.gains(candidate.harmony)
    gains = _add_singing(harmony_gains, query.symbols, query.log_lengths, candidate.symbols, candidate.log_lengths)
    rows = np.arange(len(gains))
    forwards = best_score(gains, rows, _GAP_COST)
    backwards = best_score(gains[:, ::-1].copy(), rows, _GAP_COST)
    return np.log([2 + forwards / 10, 2 + backwards / 10, len(gains)])


@kernel
def _add_singing(
    harmony_gains: np.ndarray,
    query_symbols: np.ndarray,
    query_lengths: np.ndarray,
    candidate_symbols: np.ndarray,
    candidate_lengths: np.ndarray,
) -> np.ndarray:
    """Add the gains of phones and of rhythm to those of harmony."""
    gains = np.empty(harmony_gains.shape, np.int16)
    for i in range(len(query_symbols)):
        phone_gains = _PHONE_GAINS[query_symbols[i]]
        for j in range(len(candidate_symbols)):
            rhythm_gain = _RHYTHM_GAIN - _RHYTHM_LOSS * abs(query_lengths[i] - candidate_lengths[j])
            gains[i, j] = np.rint(harmony_gains[i, j] + phone_gains[candidate_symbols[j]] + rhythm_gain)
    return gains
