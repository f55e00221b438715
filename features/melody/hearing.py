"""From a spectrum to the arrays that describe its tune."""

from typing import TYPE_CHECKING

import numpy as np
from scipy.ndimage import uniform_filter1d

from coverfuse.features.arrays import Arrays
from coverfuse.features.cqt import BINS, BINS_PER_SEMITONE, spectral_peaks, tuning_of

if TYPE_CHECKING:
    from coverfuse.models.melody_encoder import MelodyEncoder

REST = 12  # in a lead, where nothing leads
UNIT = 127  # the length, in bytes, of a frame's embedding of length 1
_CENTRING, _CENTRING_FRAMES = 0.8, 150  # the share of the mean that is taken off, and the frames that it is of
_TUNING_FRAMES = 2000  # so many, spread over the track, tell its tuning


def in_tune(spectrum: np.ndarray) -> np.ndarray:
    """Move a spectrum (frames, bins) by up to one bin, so that its notes lie on the pitches of A = 440 Hz."""
    sample = spectrum[:: 1 + len(spectrum) // _TUNING_FRAMES]
    bins = int(np.clip(round(BINS_PER_SEMITONE * tuning_of(spectral_peaks(sample))), -1, 1))
    return spectrum.take((np.arange(BINS) + bins).clip(0, BINS - 1), axis=1)


def hear(encoder: "MelodyEncoder", spectrum: np.ndarray) -> Arrays:
    """Describe the tune of a spectrum.

    ``frames`` are its embeddings as bytes (time, 12, channels). ``lead`` is the pitch class of each frame, counted
    from C, or ``REST``.
    """
    from coverfuse.models.melody_encoder import encode

    frames, shares = encode(encoder, in_tune(spectrum))
    return {"frames": centred_bytes(frames), "lead": shares.argmax(1).astype(np.int8)}


def centred_bytes(frames: np.ndarray) -> np.ndarray:
    """Take most of the mean of the seconds around off each embedding, keep its length, and round it to bytes.

    That mean is the scale and the notes that the tune dwells on, which unrelated tunes share, and any two blues do.
    """
    lengths = np.linalg.norm(frames, axis=(1, 2), keepdims=True)
    centred = frames - _CENTRING * lengths * uniform_filter1d(frames, _CENTRING_FRAMES, axis=0)
    centred *= UNIT * lengths / np.linalg.norm(centred, axis=(1, 2), keepdims=True).clip(1e-6)
    return np.ascontiguousarray(np.round(centred), np.int8)
