"""What plain chroma tells of two matching recordings: their tempi, and whether they are one recording."""

import numpy as np
from scipy import signal
from scipy.ndimage import uniform_filter1d

from coverfuse.features.audio.qmax import unit_frames

_SLOPE_FACTORS = np.geomspace(0.75, 1 / 0.75, 145)  # the slopes that are tried, as multiples of the passage's own
_OFFSETS = np.arange(-10, 10.5, 0.5)  # the frames by which the middles of the passage's two spans may be apart
_MIN_TEMPO_FRAMES = 12  # a shorter passage tells no tempo
_MAX_TEMPO_FRAMES = 300  # of a longer passage, only the middle is used
_MIN_SHARED = 0.8  # the share of the shorter track that two copies of a recording have in common
_MIN_COPY_CORRELATION = 0.85  # re-encoding leaves at least this much
_SURROUNDING_FRAMES = 9  # a frame's change is measured from the mean of this many


def tempo_ratio(
    query: np.ndarray, candidate: np.ndarray, query_span: np.ndarray, candidate_span: np.ndarray, shift: int
) -> float:
    """Return the candidate's tempo over the query's, from their chroma; NaN if the passage is too short.

    The spans are a matching passage's start and end in frames, and the candidate is ``shift`` semitones higher.
    Of the straight lines near the passage's diagonal, that along which the two change most alike gives the ratio.
    """
    query_length = np.ptp(query_span)
    candidate_length = np.ptp(candidate_span)
    if min(query_length, candidate_length) < _MIN_TEMPO_FRAMES:
        return np.nan
    query_changes = _changes(query)
    candidate_changes = np.roll(_changes(candidate), -shift, 1)
    middle = int(query_span.mean())
    reach = min(int(query_length), _MAX_TEMPO_FRAMES) // 2
    steps = np.arange(-min(reach, middle), min(reach, len(query_changes) - middle))  # query frames from the middle
    products = query_changes[middle + steps] @ candidate_changes.T

    # (offsets, slopes, steps): where each line meets the candidate. That is between frames, so it is interpolated.
    slopes = _SLOPE_FACTORS * candidate_length / query_length
    positions = candidate_span.mean() + _OFFSETS[:, None, None] + slopes[:, None] * steps
    positions = positions.clip(0, len(candidate_changes) - 1.001)
    frames_before = positions.astype(int)
    before = products[np.arange(len(steps)), frames_before]
    after = products[np.arange(len(steps)), frames_before + 1]
    line_scores = (before + (positions - frames_before) * (after - before)).sum(2)
    return float(1 / slopes[line_scores.max(0).argmax()])


def same_recording(first: np.ndarray, second: np.ndarray) -> bool:
    """Tell whether the shorter's chroma changes just as the other's does, frame for frame, over nearly all of it."""
    return likeness(first, second) >= _MIN_COPY_CORRELATION


def likeness(first: np.ndarray, second: np.ndarray) -> float:
    """Correlate two tracks' chroma changes at their best lag. It is 0 if they overlap too little there."""
    shorter, longer = (uniform_filter1d(_changes(chroma), 2, axis=0) for chroma in sorted((first, second), key=len))
    cross_correlation = signal.fftconvolve(longer, shorter[::-1], axes=0).sum(1)
    lag = int(cross_correlation.argmax()) - len(shorter) + 1
    shared_frames = np.arange(max(0, 1 - lag), min(len(shorter), len(longer) - 1 - lag))
    if len(shared_frames) < _MIN_SHARED * len(shorter):
        return 0
    # A trimmed copy's frames fall between the original's, so each is fitted as a mix of the three nearest.
    neighbours = np.stack([longer[shared_frames + lag + step].ravel() for step in (-1, 0, 1)], 1)
    mix = np.linalg.lstsq(neighbours, shorter[shared_frames].ravel())[0]
    return float(np.linalg.norm(neighbours @ mix) / (np.linalg.norm(shorter[shared_frames]) + 1e-9))


def _changes(chroma: np.ndarray) -> np.ndarray:
    """Subtract from each frame the mean of its surroundings, since a held chord tells no time."""
    frames = unit_frames(chroma)
    return frames - uniform_filter1d(frames, _SURROUNDING_FRAMES, axis=0)
