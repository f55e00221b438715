"""How well two tracks' harmony agrees from moment to moment, for an alignment that also follows other evidence."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import uniform_filter1d

from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.audio.matching import LOCAL_STRIDE, MATCH_COSINE, in_best_key
from coverfuse.features.scorers import unit_rows

_HELD_CHORD_FRAMES = 9  # the chroma's mean over this many frames is taken for the held chord
# Gains are in tenths of a log-likelihood ratio.
_EMBEDDING_GAIN = 50  # for a second of local embeddings at a cosine of 1
_PASSING_NOTE_GAIN = 12  # for equal passing notes


@dataclass(frozen=True)
class Harmony:
    """A track's harmony at some moments. All arrays but ``local`` have a row for each moment."""

    local: np.ndarray  # the chroma encoder's local embeddings
    frames: np.ndarray  # each moment's row in ``local``
    passing_notes: np.ndarray  # chroma less the held chord: the notes that the embeddings are too slow for
    seconds: np.ndarray  # the time that each moment stands for

    @classmethod
    def at(cls, times: np.ndarray, chroma: np.ndarray, local: np.ndarray) -> "Harmony":
        """Sample a track's arrays at these ``times``, which are seconds in rising order."""
        notes = unit_rows(chroma - chroma.mean(1, keepdims=True))
        passing_notes = notes - uniform_filter1d(notes, _HELD_CHORD_FRAMES, axis=0)
        chroma_frames = _nearest_frames(times * FRAME_RATE, len(chroma))
        local_frames = _nearest_frames(times * FRAME_RATE / LOCAL_STRIDE, len(local))
        return cls(local, local_frames, passing_notes[chroma_frames], np.gradient(times))

    def gains(self, candidate: "Harmony") -> np.ndarray:
        """Return the gain of matching each of these moments (rows) with each of the candidate's, in the best key."""
        shift, cosines = in_best_key(self.local, candidate.local)
        gains = (cosines - MATCH_COSINE)[:, candidate.frames][self.frames] * (_EMBEDDING_GAIN * self.seconds[:, None])
        gains += np.roll(_PASSING_NOTE_GAIN * self.passing_notes, shift, 1) @ candidate.passing_notes.T
        return gains


def _nearest_frames(positions: np.ndarray, count: int) -> np.ndarray:
    return np.minimum(positions.round().astype(int), count - 1)
