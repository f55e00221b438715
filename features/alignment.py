"""The row of local alignment that chroma, learned frames and phones share.

A path steps by (1, 1), (2, 1) or (1, 2), as in Qmax (Serrà et al. 2009). A row then depends only on the
two rows above it, so it vectorises; in 16-bit integers, a CPU does 16 or 32 cells at a time. Rows carry
``MARGIN`` zeros on the left, so that no cell needs a bounds check.
"""

import numba
import numpy as np
from numpy import int16

MARGIN = 3
CEILING = 30000  # scores saturate here instead of overflowing

kernel = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")


@kernel
def new_rows(width: int) -> np.ndarray:
    """The last four rows of a score matrix: row ``i`` lives at ``i % 4``."""
    return np.zeros((4, width + MARGIN), int16)


@kernel
def advance(rows: np.ndarray, i: int, gains: np.ndarray, gap: int) -> int:
    """Fill row ``i`` from its cells' gains, where a skipped cell costs ``gap``. Returns the row's best."""
    row = rows[i % 4, MARGIN:]
    diagonal, skip_column = rows[(i + 3) % 4, MARGIN - 1 :], rows[(i + 3) % 4, MARGIN - 2 :]
    skip_row = rows[(i + 2) % 4, MARGIN - 1 :]
    best = int16(0)
    for j in range(len(gains)):
        before = max(diagonal[j], int16(max(skip_row[j], skip_column[j]) - int16(gap)))
        score = min(max(int16(before + gains[j]), int16(0)), int16(CEILING))
        row[j] = score
        best = max(best, score)
    return int(best)


@kernel
def best_score(gains: np.ndarray, lookup: np.ndarray, gap: int) -> int:
    """That of the best path through the matrix whose row ``i`` is ``gains[lookup[i]]``."""
    rows, best = new_rows(gains.shape[1]), 0
    for i in range(len(lookup)):
        best = max(best, advance(rows, i, gains[lookup[i]], gap))
    return best


@kernel
def align(gains: np.ndarray, lookup: np.ndarray, gap: int) -> tuple[int, int, int]:
    """The same, and the path's last cell."""
    rows = new_rows(gains.shape[1])
    best = last_row = last_column = 0
    kept = rows[0].copy()
    for i in range(len(lookup)):
        score = advance(rows, i, gains[lookup[i]], gap)
        if score > best:
            best, last_row = score, i
            row = rows[i % 4]
            for j in range(len(row)):
                kept[j] = row[j]
    last_column = max(0, int(np.argmax(kept)) - MARGIN)
    return best, last_row, last_column


@kernel
def find_passage(gains: np.ndarray, lookup: np.ndarray, gap: int) -> tuple[int, int, int, int]:
    """The best path's first and last row, and its first and last column. Its start is its end when run backwards."""
    _, last_row, last_column = align(gains, lookup, gap)
    _, rows, columns = align(gains[:, last_column::-1].copy(), lookup[last_row::-1].copy(), gap)
    return last_row - rows, last_row, last_column - columns, last_column
