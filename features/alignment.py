"""Local alignment, one row of the score matrix at a time. Chroma, learned frames and phones all use it.

A path steps by (1, 1), (2, 1) or (1, 2), as in Qmax (Serrà et al. 2009). A row then depends only on the
two rows above it, so it vectorises; in 16-bit integers, a CPU does 16 or 32 cells at a time. Rows carry
``MARGIN`` zeros on the left, so that no cell needs a bounds check.
"""

import numba
import numpy as np
from numpy import int16

MARGIN = 3  # cells: as far as a step of Dmax reaches to the left
CEILING = 30000  # scores saturate here instead of overflowing

# The decorator of every compiled function.
kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@kernel
def new_rows(width: int) -> np.ndarray:
    """Make room for the last four rows of a score matrix. Row ``i`` lives at ``i % 4``."""
    return np.zeros((4, width + MARGIN), int16)


@kernel
def advance(rows: np.ndarray, i: int, gains: np.ndarray, gap: int) -> int:
    """Fill row ``i`` from its cells' gains, where a skipped cell costs ``gap``. Return the row's best score."""
    row = rows[i % 4, MARGIN:]
    diagonal, skip_column = rows[(i + 3) % 4, MARGIN - 1 :], rows[(i + 3) % 4, MARGIN - 2 :]
    skip_row = rows[(i + 2) % 4, MARGIN - 1 :]
    best = int16(0)
    for j in range(len(gains)):
        predecessor = max(diagonal[j], int16(max(skip_row[j], skip_column[j]) - int16(gap)))
        score = min(max(int16(predecessor + gains[j]), int16(0)), int16(CEILING))
        row[j] = score
        best = max(best, score)
    return int(best)


@kernel
def best_score(gains: np.ndarray, lookup: np.ndarray, gap: int) -> int:
    """Return the score of the best path through the matrix of gains whose row ``i`` is ``gains[lookup[i]]``."""
    rows, best = new_rows(gains.shape[1]), 0
    for i in range(len(lookup)):
        best = max(best, advance(rows, i, gains[lookup[i]], gap))
    return best


@kernel
def align(gains: np.ndarray, lookup: np.ndarray, gap: int) -> tuple[int, int, int]:
    """Return the ``best_score``, and the row and column at which its path ends."""
    rows = new_rows(gains.shape[1])
    best = last_row = last_column = 0
    best_row_scores = rows[0].copy()
    for i in range(len(lookup)):
        score = advance(rows, i, gains[lookup[i]], gap)
        if score > best:
            best, last_row = score, i
            row = rows[i % 4]
            for j in range(len(row)):
                best_row_scores[j] = row[j]
    last_column = max(0, int(np.argmax(best_row_scores)) - MARGIN)
    return best, last_row, last_column


@kernel
def find_passage(gains: np.ndarray, lookup: np.ndarray, gap: int) -> tuple[int, int, int, int]:
    """Return the best path's first and last row, and its first and last column.

    No steps are stored for a traceback, so the start is found by aligning backwards from the end.
    """
    _, last_row, last_column = align(gains, lookup, gap)
    _, rows_back, columns_back = align(gains[:, last_column::-1].copy(), lookup[last_row::-1].copy(), gap)
    return last_row - rows_back, last_row, last_column - columns_back, last_column
