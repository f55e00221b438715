"""Qmax (Serrà et al. 2009) and Dmax (Chen et al. 2018) of two chroma sequences.

Both follow long diagonal streaks in a binary cross-recurrence plot. Here a cell is marked when its stretch of
``STACK`` frames stands out in both its row and its column, by a number of standard deviations. That needs
no sorting, unlike the papers' percentile. A match gains 2 and a miss costs 1: their 1 and 0.5, doubled.
"""

import numpy as np
from numpy import float32, int16

from coverfuse.features.alignment import MARGIN, advance, kernel, new_rows

STACK = 9  # the frames that are compared as one stretch: about 4 s
DEVIATIONS = 1.25  # how far a marked cell stands above the mean of its row, and of its column
PIECE = 2048  # frames: about 16 minutes. Longer tracks are aligned in pieces, to bound memory.


@kernel
def unit_frames(chroma: np.ndarray) -> np.ndarray:
    """Centre each frame of chroma and scale it to length 1, so that a dot product is a correlation."""
    frames = chroma.astype(float32)
    for frame in frames:
        total = squares = float32(0)
        for k in range(12):
            total += frame[k]
        for k in range(12):
            frame[k] -= total / 12
            squares += frame[k] * frame[k]
        frame *= float32(1 / max(np.sqrt(squares), 1e-3))
    return frames


@kernel
def qmax_dmax(query: np.ndarray, candidate: np.ndarray, shift: int) -> tuple[float, float]:
    """Return both scores for (frames, 12) float32 chroma. The query's bin 0 meets the candidate's bin ``shift``."""
    qmax = dmax = 0
    for i in range(0, len(query) - STACK + 1, PIECE):
        for j in range(0, len(candidate) - STACK + 1, PIECE):
            scores = follow_streaks(recurrence(query[i : i + PIECE], candidate[j : j + PIECE], shift))
            qmax, dmax = max(qmax, scores[0]), max(dmax, scores[1])
    return qmax / 2, dmax / 2


@kernel
def recurrence(query: np.ndarray, candidate: np.ndarray, shift: int) -> np.ndarray:
    """Return the cross-recurrence plot, which is 1 where two stretches are mutual near neighbours."""
    stacked = _stacked_similarity(query, candidate, shift)
    height, width = stacked.shape
    row_thresholds = np.empty(height, float32)
    column_sums, column_squares = np.zeros(width, float32), np.zeros(width, float32)
    for i in range(height):
        row, row_sum, row_squares = stacked[i], float32(0), float32(0)
        for j in range(width):
            row_sum += row[j]
            row_squares += row[j] * row[j]
            column_sums[j] += row[j]
            column_squares[j] += row[j] * row[j]
        row_thresholds[i] = _threshold(float(row_sum), float(row_squares), width)
    column_thresholds = np.array([_threshold(column_sums[j], column_squares[j], height) for j in range(width)], float32)
    plot = np.empty((height, width), np.int8)
    for i in range(height):
        row, marks, row_threshold = stacked[i], plot[i], row_thresholds[i]
        for j in range(width):
            marks[j] = row[j] > max(row_threshold, column_thresholds[j])
    return plot


@kernel
def _threshold(total: float, sum_of_squares: float, count: int) -> float:
    """Return the value that lies ``DEVIATIONS`` standard deviations above the mean of ``count`` values."""
    mean = total / count
    return mean + DEVIATIONS * np.sqrt(max(sum_of_squares / count - mean * mean, 0)) + 1e-3


@kernel
def _stacked_similarity(query: np.ndarray, candidate: np.ndarray, shift: int) -> np.ndarray:
    """Sum the frames' dot products over ``STACK`` steps of each diagonal, as a difference of running sums."""
    width = len(candidate) - STACK + 1
    bins = np.empty((12, -(-len(candidate) // 16) * 16), float32)  # padded, so that every row starts aligned
    for k in range(12):
        bins[k, : len(candidate)] = candidate[:, (k + shift) % 12]
    # A ring of the last rows of running sums along the diagonals. Each row starts with a 0.
    running_sums = np.zeros((STACK + 1, len(candidate) + 1), float32)
    stacked = np.empty((len(query) - STACK + 1, width), float32)
    for i in range(len(query)):
        current, above = running_sums[i % (STACK + 1)], running_sums[(i + STACK) % (STACK + 1)]
        _add_dots(query[i], bins, above, current[1:])
        if i >= STACK - 1:
            row, at_ends, at_starts = stacked[i - STACK + 1], current[STACK:], running_sums[(i + 1) % (STACK + 1)]
            for j in range(width):
                row[j] = at_ends[j] - at_starts[j]
    return stacked


@kernel
def _add_dots(frame: np.ndarray, bins: np.ndarray, earlier: np.ndarray, sums: np.ndarray) -> None:
    """Set ``sums`` to the ``earlier`` sums plus the dot product of a ``frame`` with each column of ``bins``."""
    # Written out, so that the compiler keeps the frame in registers and vectorises over j.
    a, b, c, d, e, f = frame[0], frame[1], frame[2], frame[3], frame[4], frame[5]
    g, h, k, m, n, p = frame[6], frame[7], frame[8], frame[9], frame[10], frame[11]
    for j in range(len(sums)):
        low = a * bins[0, j] + b * bins[1, j] + c * bins[2, j] + d * bins[3, j] + e * bins[4, j] + f * bins[5, j]
        high = g * bins[6, j] + h * bins[7, j] + k * bins[8, j] + m * bins[9, j] + n * bins[10, j]
        sums[j] = earlier[j] + low + high + p * bins[11, j]


@kernel
def follow_streaks(plot: np.ndarray) -> tuple[int, int]:
    """Return twice the Qmax and twice the Dmax of a binary plot."""
    width = plot.shape[1]
    qmax_rows, dmax_rows, marks = new_rows(width), new_rows(width), new_rows(width)
    gains = np.empty(width, int16)
    qmax = dmax = 0
    for i in range(len(plot)):
        row, doubled = plot[i], marks[i % 4, MARGIN:]
        for j in range(width):
            doubled[j] = int16(2 * row[j])
            gains[j] = int16(3 * row[j] - 1)
        qmax = max(qmax, advance(qmax_rows, i, gains, 0))
        dmax = max(dmax, _advance_dmax(dmax_rows, marks, i, gains))
    return qmax, dmax


@kernel
def _advance_dmax(rows: np.ndarray, marks: np.ndarray, i: int, gains: np.ndarray) -> int:
    """Fill row ``i`` of Dmax's scores, as ``advance`` does for Qmax, and return the row's best.

    Dmax adds the steps (3, 1) and (1, 3), and credits the ``marks`` that a step passes over.
    """
    # Each view is offset so that its element j is the cell from which that step reaches column j, or which it passes.
    now, up1, up2, up3 = i % 4, (i + 3) % 4, (i + 2) % 4, (i + 1) % 4
    row, diagonal, down2, down3 = rows[now, 3:], rows[up1, 2:], rows[up2, 2:], rows[up3, 2:]
    across2, across3 = rows[up1, 1:], rows[up1]
    above1, above2, left1, left2 = marks[up1, 3:], marks[up2, 3:], marks[now, 2:], marks[now, 1:]
    best = int16(0)
    for j in range(len(gains)):
        down = int16(max(down2[j], int16(down3[j] + above2[j])) + above1[j])
        across = int16(max(across2[j], int16(across3[j] + left2[j])) + left1[j])
        score = max(int16(max(diagonal[j], max(down, across)) + gains[j]), int16(0))
        row[j] = score
        best = max(best, score)
    return int(best)
