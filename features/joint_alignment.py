"""Harmony and sung sounds aligned along one path.

Each by itself finds some likeness somewhere in any stranger. Only a version has both at the same moments, so a passage
that neither can vouch for may still stand out. The sequences are a track's heard phones, with rests where it has none.
"""

from dataclasses import dataclass

import numpy as np

from coverfuse.features.alignment import best_score, kernel
from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.audio.matching import LIKE, LOCAL_STRIDE, in_best_key
from coverfuse.features.phonemes.inventory import PHONES, match_log_odds

_UNIT = 10  # gains are whole numbers: tenths of a log ratio
_REST, _REST_SECONDS = len(PHONES), 0.75
_PHONE_GAINS = _UNIT * np.pad(match_log_odds(), (0, 1)).astype(np.float32)  # a rest tells nothing
_HARMONY, _GAP = 5 * _UNIT, 6  # the gain of a second at a cosine of 1; the cost of a skip
_LOCAL_RATE = FRAME_RATE / LOCAL_STRIDE


@dataclass(frozen=True)
class Timeline:
    """A track's phones and rests in order, each with the ``seconds`` that it lasts and its frame of ``local``."""

    local: np.ndarray  # the chroma encoder's embeddings
    symbols: np.ndarray
    frames: np.ndarray
    seconds: np.ndarray

    @classmethod
    def of(cls, local: np.ndarray, phones: np.ndarray, times: np.ndarray) -> "Timeline":
        ticks = np.arange(_REST_SECONDS / 2, len(local) / _LOCAL_RATE - 1, _REST_SECONDS)
        before, after = (times.searchsorted(ticks + side * 0.75 * _REST_SECONDS) for side in (-1, 1))
        times = np.append(times, ticks[before == after])
        symbols, order = np.append(phones, np.full(len(times) - len(phones), _REST)), times.argsort()
        frames = np.minimum(np.round(times[order] * _LOCAL_RATE).astype(int), len(local) - 1)
        return cls(local, symbols[order], frames, np.gradient(times[order]).astype(np.float32))


def joint_scores(query: Timeline, candidate: Timeline) -> np.ndarray:
    """Logs of three things: the best path's score, that against the candidate reversed, and the query's length."""
    cosines = in_best_key(query.local, candidate.local)[1]
    gains = _gains(cosines, query.symbols, query.frames, query.seconds, candidate.symbols, candidate.frames)
    scores = [best_score(own, np.arange(len(own)), _GAP) for own in (gains, gains[:, ::-1].copy())]
    return np.log([*(2 + score / _UNIT for score in scores), len(gains)])


@kernel
def _gains(
    cosines: np.ndarray,
    symbols: np.ndarray,
    frames: np.ndarray,
    seconds: np.ndarray,
    their_symbols: np.ndarray,
    their_frames: np.ndarray,
) -> np.ndarray:
    gains = np.empty((len(symbols), len(their_symbols)), np.int16)
    for i in range(len(symbols)):
        sounds, harmony = _PHONE_GAINS[symbols[i]], (cosines[frames[i]] - LIKE) * _HARMONY * seconds[i]
        for j in range(len(their_symbols)):
            gains[i, j] = np.rint(sounds[their_symbols[j]] + harmony[their_frames[j]])
    return gains
