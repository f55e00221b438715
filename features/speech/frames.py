"""Turns a recogniser's frames into phones: cuts overlapping windows, joins their logits, and finds the singing."""

import itertools
import math

import numpy as np
from scipy.ndimage import binary_opening, label, maximum_filter1d, uniform_filter1d

from coverfuse.features.arrays import Arrays
from coverfuse.features.decoding import RATE
from coverfuse.features.text.inventory import PHONES
from coverfuse.models.phone_head import SINGING, TALK
from coverfuse.models.training.ctc import BLANK_PENALTY, best_path

WINDOW = 25  # seconds. Attention costs the square of this, and in longer windows Whisper also skips more lines.
OVERLAP = 2  # seconds
_SHORTEST_LINE = 1.5  # seconds of singing


def cut_windows(samples: np.ndarray) -> list[np.ndarray]:
    """Cut audio into the fewest overlapping windows, of about equal length, that start on whole seconds."""
    span = max(1, len(samples) - OVERLAP * RATE)
    count = math.ceil(span / RATE / (WINDOW - OVERLAP))
    step = math.ceil(span / RATE / count) * RATE
    return [samples[start : start + step + OVERLAP * RATE] for start in range(0, span, step)]


def spans_of(windows: list[np.ndarray]) -> list[tuple[float, float]]:
    """Return each window's start and end, in seconds."""
    step = len(windows[0]) / RATE - OVERLAP
    return [(number * step, number * step + len(window) / RATE) for number, window in enumerate(windows)]


def frames_in(window: np.ndarray, rate: int) -> int:
    """Return the length of a window of audio in frames, at ``rate`` frames a second."""
    return max(1, round(len(window) / RATE * rate))


def stitch(windows: list[np.ndarray], rate: int, *, blank: int, symbols: int | None = None) -> np.ndarray:
    """Join the windows' logits (frames, outputs), whose first ``symbols`` columns are CTC's.

    Each seam falls where both windows agree that no phone is sounding, at least half a second from either's end.
    """
    overlap = OVERLAP * rate
    margin = rate // 2
    allowed = slice(margin, overlap - margin)
    pieces = []
    start = 0
    for earlier, later in itertools.pairwise(windows):
        hop = len(earlier) - overlap
        in_overlap = earlier[hop:][allowed], later[allowed]
        blank_leads = [logits[:, blank] - logits[:, :symbols].max(1) for logits in in_overlap]
        seam = margin + int(uniform_filter1d(np.minimum(*blank_leads), 5).argmax())
        pieces.append(earlier[start : hop + seam])
        start = seam
    return np.concatenate([*pieces, windows[-1][start:]])


def singing(logits: np.ndarray, rate: int) -> np.ndarray:
    """Return whether someone sings in each of the head's frames. Each line is widened a little at both ends."""
    half_second = rate // 2
    is_sung = uniform_filter1d(logits[:, SINGING], half_second) > 0
    return maximum_filter1d(is_sung, half_second)


def talk_alone(logits: np.ndarray, rate: int) -> np.ndarray:
    """Return whether each frame lies in a pause between sung lines in which someone talks.

    Singing that is too short for a line counts as part of the pause. It is talk that passed for singing, and Whisper
    would write it and stop.
    """
    in_line = binary_opening(singing(logits, rate), np.ones(round(_SHORTEST_LINE * rate)))
    pause_numbers, _ = label(~in_line)
    is_talk = uniform_filter1d(logits[:, TALK], 2 * rate) > 0
    return np.isin(pause_numbers, pause_numbers[is_talk]) & ~in_line


def sung_phones(logits: np.ndarray, rate: int) -> tuple[np.ndarray, np.ndarray]:
    """Return the numbers and the first frames of the phones that the head recognises within singing."""
    phones, starts = best_path(logits[:, :SINGING], len(PHONES), BLANK_PENALTY)
    is_sung = singing(logits, rate)[starts]
    return phones[is_sung], starts[is_sung]


def read_phones(windows: list[np.ndarray], rate: int) -> Arrays:
    """Read a track's phones from the logits of its windows.

    Returns their ``numbers``, their ``times``, and the times at which ``singing`` starts and stops, in seconds.
    """
    logits = stitch(windows, rate, blank=len(PHONES), symbols=SINGING)
    phones, starts = sung_phones(logits, rate)
    edges = np.flatnonzero(np.diff(singing(logits, rate), prepend=False, append=False))
    return {
        "numbers": phones.astype(np.uint8),
        "times": (starts / rate).astype(np.float32),
        "singing": (edges / rate).astype(np.float32),
    }
