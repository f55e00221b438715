"""Harmony, sung sounds and their rhythm, aligned along one path.

Each by itself finds some likeness somewhere in any stranger. Only a version has them at the same moments, so a passage
that none can vouch for may still stand out. The sequences are a track's heard phones, with rests where it has none.
"""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from coverfuse.features.alignment import best_score, kernel
from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.audio.matching import LIKE, LOCAL_STRIDE, in_best_key
from coverfuse.features.scorers import unit_rows
from coverfuse.features.text.inventory import PHONES, match_log_odds

_REST, _REST_SECONDS = len(PHONES), 0.5
_AROUND = 9  # frames of chroma
# Gains are tenths of a log ratio.
_PHONE_GAINS = 10 * np.pad(match_log_odds(), (0, 1)).astype(np.float32)  # a rest tells nothing
_HARMONY, _PASSING = 50, 12  # of a second of local embeddings at a cosine of 1; of equal passing notes
_IN_STEP, _OUT_OF_STEP = 1.5, 5  # of two equal waits for the next phone; its loss for each unit of their log ratio
_GAP = 6


@dataclass(frozen=True)
class Timeline:
    """A track's phones and rests in order. ``local`` has the chroma encoder's embeddings; the rest, a row for each."""

    local: np.ndarray
    symbols: np.ndarray
    frames: np.ndarray  # of ``local``
    passing: np.ndarray  # its chroma, less that of the seconds around it: the notes that embeddings are too slow for
    seconds: np.ndarray  # that it stands for
    waits: np.ndarray  # the log of the seconds to the next

    @classmethod
    def of(cls, chroma: np.ndarray, local: np.ndarray, phones: np.ndarray, times: np.ndarray) -> "Timeline":
        ticks = np.arange(_REST_SECONDS / 2, len(chroma) / FRAME_RATE, _REST_SECONDS)
        before, after = (times.searchsorted(ticks + side * 0.75 * _REST_SECONDS) for side in (-1, 1))
        times = np.append(times, ticks[before == after]).astype(np.float32)
        symbols = np.append(phones, np.full(len(times) - len(phones), _REST))[times.argsort()]
        times.sort()
        notes = unit_rows(chroma - chroma.mean(1, keepdims=True))
        passing = (notes - uniform_filter1d(notes, _AROUND, axis=0))[_nearest(times * FRAME_RATE, len(chroma))]
        frames = _nearest(times * FRAME_RATE / LOCAL_STRIDE, len(local))
        waits = np.log(np.diff(times, append=times[-1] + _REST_SECONDS) + 0.1)
        return cls(local, symbols, frames, passing, np.gradient(times), waits)


def joint_scores(query: Timeline, candidate: Timeline) -> np.ndarray:
    """Logs of three things: the best path's score, that against the candidate reversed, and the query's length."""
    shift, cosines = in_best_key(query.local, candidate.local)
    harmony = (cosines - LIKE)[:, candidate.frames][query.frames] * (_HARMONY * query.seconds[:, None])
    harmony += np.roll(_PASSING * query.passing, shift, 1) @ candidate.passing.T
    gains = _with_singing(harmony, query.symbols, query.waits, candidate.symbols, candidate.waits)
    scores = [best_score(own, np.arange(len(own)), _GAP) for own in (gains, gains[:, ::-1].copy())]
    return np.log([*(2 + score / 10 for score in scores), len(gains)])


def _nearest(places: np.ndarray, count: int) -> np.ndarray:
    return np.minimum(places.round().astype(int), count - 1)


@kernel
def _with_singing(
    harmony: np.ndarray, symbols: np.ndarray, waits: np.ndarray, their_symbols: np.ndarray, their_waits: np.ndarray
) -> np.ndarray:
    gains = np.empty(harmony.shape, np.int16)
    for i in range(len(symbols)):
        sounds = _PHONE_GAINS[symbols[i]]
        for j in range(len(their_symbols)):
            rhythm = _IN_STEP - _OUT_OF_STEP * abs(waits[i] - their_waits[j])
            gains[i, j] = np.rint(harmony[i, j] + sounds[their_symbols[j]] + rhythm)
    return gains
