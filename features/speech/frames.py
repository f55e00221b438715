"""From a recogniser's frames to phones: overlapping windows, their seams, and where there is singing."""

import itertools
import math

import numpy as np
from scipy.ndimage import binary_opening, label, maximum_filter1d, uniform_filter1d

from coverfuse.features.arrays import Arrays
from coverfuse.features.decoding import RATE
from coverfuse.features.text.inventory import PHONES
from coverfuse.models.phone_head import SINGING, TALK
from coverfuse.models.training.ctc import BLANK_PENALTY, best_path

# Seconds. Attention costs the square of a window's length, and in longer ones Whisper also skips more lines.
WINDOW, OVERLAP = 25, 2
_SHORTEST_LINE = 1.5  # seconds


def cut_windows(samples: np.ndarray) -> list[np.ndarray]:
    """As few as will do, of about equal length, and starting on whole seconds."""
    span = max(1, len(samples) - OVERLAP * RATE)
    count = math.ceil(span / RATE / (WINDOW - OVERLAP))
    step = math.ceil(span / RATE / count) * RATE
    return [samples[start : start + step + OVERLAP * RATE] for start in range(0, span, step)]


def spans_of(windows: list[np.ndarray]) -> list[tuple[float, float]]:
    """Each window's start and end, in seconds."""
    step = len(windows[0]) / RATE - OVERLAP
    return [(number * step, number * step + len(own) / RATE) for number, own in enumerate(windows)]


def frames_in(window: np.ndarray, rate: int) -> int:
    return max(1, round(len(window) / RATE * rate))


def stitch(windows: list[np.ndarray], rate: int, *, blank: int, symbols: int | None = None) -> np.ndarray:
    """Join the windows' logits, whose first ``symbols`` columns are CTC's.

    Each seam falls where both windows agree that no phone is sounding.
    """
    edge, last = rate // 2, OVERLAP * rate - rate // 2
    pieces, start = [], 0
    for before, after in itertools.pairwise(windows):
        hop = len(before) - OVERLAP * rate
        shared = before[hop:][edge:last], after[edge:last]
        quiet = np.minimum(*(logits[:, blank] - logits[:, :symbols].max(1) for logits in shared))
        seam = edge + int(uniform_filter1d(quiet, 5).argmax())
        pieces.append(before[start : hop + seam])
        start = seam
    return np.concatenate([*pieces, windows[-1][start:]])


def singing(logits: np.ndarray, rate: int) -> np.ndarray:
    """For each of the head's frames, whether someone sings, with a little grace at both ends of a line."""
    return maximum_filter1d(uniform_filter1d(logits[:, SINGING], rate // 2) > 0, rate // 2)


def talk_alone(logits: np.ndarray, rate: int) -> np.ndarray:
    """For each frame, whether it is in a pause between sung lines in which someone talks.

    A moment of talk that passes for singing goes with it: Whisper would write that, and stop.
    """
    pauses, _ = label(~binary_opening(singing(logits, rate), np.ones(round(_SHORTEST_LINE * rate))))
    return np.isin(pauses, pauses[uniform_filter1d(logits[:, TALK], 2 * rate) > 0]) & (pauses > 0)


def sung_phones(logits: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """The numbers and frames of the phones that the head hears within singing."""
    phones, starts = best_path(logits[:, :SINGING], len(PHONES), BLANK_PENALTY)
    sung = singing(logits, rate)[starts]
    return phones[sung], starts[sung]


def read_phones(windows: list[np.ndarray], rate: int) -> Arrays:
    """From the logits of a track's windows: its phones, their times, and the times at which singing starts or stops."""
    logits = stitch(windows, rate, blank=len(PHONES), symbols=SINGING)
    phones, starts = sung_phones(logits, rate)
    edges = np.flatnonzero(np.diff(singing(logits, rate), prepend=False, append=False))
    return {
        "numbers": phones.astype(np.uint8),
        "times": (starts / rate).astype(np.float32),
        "singing": (edges / rate).astype(np.float32),
    }
