"""From a recogniser's frames to phones: overlapping windows, their seams, and where there is singing."""

import itertools

import numpy as np
from scipy.ndimage import maximum_filter1d, uniform_filter1d

from coverfuse.features.arrays import Arrays
from coverfuse.features.decoding import RATE
from coverfuse.features.phonemes.inventory import PHONES
from coverfuse.models.phone_head import FRAME_RATE
from coverfuse.models.training.ctc import best_path

WINDOW, OVERLAP = 30, 3  # seconds
_BLANK_PENALTY = 1.0  # CTC drops phones that it is unsure of; a wrong phone tells more than none


def cut_windows(samples: np.ndarray) -> list[np.ndarray]:
    starts = range(0, max(1, len(samples) - OVERLAP * RATE), (WINDOW - OVERLAP) * RATE)
    return [samples[start : start + WINDOW * RATE] for start in starts]


def trim(logits: np.ndarray, window: np.ndarray, rate: int) -> np.ndarray:
    """Drop the frames of a short window's padding."""
    return logits[: max(1, round(len(window) / RATE * rate))]


def stitch(windows: list[np.ndarray], rate: int, *, blank: int, symbols: int | None = None) -> np.ndarray:
    """Join the windows' logits, whose first ``symbols`` columns are CTC's.

    Each seam falls where both windows agree that no phone is sounding.
    """
    hop, edge, last = (WINDOW - OVERLAP) * rate, rate // 2, OVERLAP * rate - rate // 2
    pieces, start = [], 0
    for before, after in itertools.pairwise(windows):
        shared = before[hop:][edge:last], after[edge:last]
        quiet = np.minimum(*(logits[:, blank] - logits[:, :symbols].max(1) for logits in shared))
        seam = edge + int(uniform_filter1d(quiet, 5).argmax())
        pieces.append(before[start : hop + seam])
        start = seam
    return np.concatenate([*pieces, windows[-1][start:]])


def singing(logits: np.ndarray) -> np.ndarray:
    """For each of the head's frames, whether someone sings, with a little grace at both ends of a line."""
    return maximum_filter1d(uniform_filter1d(logits[:, -1], FRAME_RATE // 2) > 0, FRAME_RATE // 2)


def sung_phones(logits: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and frames of the phones that the head hears within singing."""
    penalties = np.append(np.zeros(len(PHONES)), _BLANK_PENALTY)
    phones, starts = best_path(logits[:, :-1] - penalties, len(PHONES))
    sung = singing(logits)[starts]
    return phones[sung], starts[sung]


def read_phones(logits: np.ndarray) -> Arrays:
    """A whole track's phones, their times in seconds, and its frames with singing."""
    phones, starts = sung_phones(logits)
    return {
        "numbers": phones.astype(np.uint8),
        "times": (starts / FRAME_RATE).astype(np.float32),
        "singing": singing(logits),
    }
