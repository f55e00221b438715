"""What plain chroma tells of two matching recordings: their tempi, and whether they are one recording."""

import numpy as np
from scipy import signal
from scipy.ndimage import uniform_filter1d

from coverfuse.features.audio.qmax import unit_frames

_STRETCHES = np.geomspace(0.75, 1 / 0.75, 145)
_SLACK = np.arange(-10, 10.5, 0.5)  # frames by which the passages' middles may be apart
_FEWEST_FRAMES, _MOST_FRAMES = 12, 300
_SHARED, _SAME = 0.8, 0.85  # of the shorter recording; and the correlation that re-encoding leaves


def tempo_ratio(query: np.ndarray, candidate: np.ndarray, rows: np.ndarray, columns: np.ndarray, shift: int) -> float:
    """The candidate's tempo over the query's: the slope of the straight line along which their chroma changes alike.

    The line runs near the one from the first of ``rows`` and of ``columns`` to the last.
    """
    if min(np.ptp(rows), np.ptp(columns)) < _FEWEST_FRAMES:
        return np.nan
    ours, theirs = _changes(query), np.roll(_changes(candidate), -shift, 1)
    middle, half = int(rows.mean()), min(int(np.ptp(rows)), _MOST_FRAMES) // 2
    steps = np.arange(-min(half, middle), min(half, len(ours) - middle))
    slopes = _STRETCHES * np.ptp(columns) / np.ptp(rows)
    places = columns.mean() + _SLACK[:, None, None] + slopes[:, None] * steps
    places = places.clip(0, len(theirs) - 1.001)
    products, left = ours[middle + steps] @ theirs.T, places.astype(int)
    lower, upper = (products[np.arange(len(steps)), left + side] for side in (0, 1))
    return float(1 / slopes[(lower + (places - left) * (upper - lower)).sum(2).max(0).argmax()])


def same_recording(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether the shorter's chroma changes just as the other's does, frame for frame, over nearly all of it."""
    return likeness(first, second) >= _SAME


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    short, long = (uniform_filter1d(_changes(own), 2, axis=0) for own in sorted((first, second), key=len))
    lag = int(signal.fftconvolve(long, short[::-1], axes=0).sum(1).argmax()) - len(short) + 1
    frames = np.arange(max(0, 1 - lag), min(len(short), len(long) - 1 - lag))
    if len(frames) < _SHARED * len(short):
        return 0
    # A trimmed copy's frames fall between the original's.
    neighbours = np.stack([long[frames + lag + step].ravel() for step in (-1, 0, 1)], 1)
    fitted = neighbours @ np.linalg.lstsq(neighbours, short[frames].ravel())[0]
    return float(np.linalg.norm(fitted) / (np.linalg.norm(short[frames]) + 1e-9))


def _changes(chroma: np.ndarray) -> np.ndarray:
    """Each frame less its surroundings: a held chord tells no time."""
    frames = unit_frames(chroma)
    return frames - uniform_filter1d(frames, 9, axis=0)
