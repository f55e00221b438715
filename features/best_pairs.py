"""The mean of the best few pairs of segments; each segment once, if asked, as in CLEWS (Serrà et al. 2025)."""

import numpy as np

from coverfuse.features.alignment import kernel

_USED = np.float32(-3e38)  # overwrites a cell that may not be picked again; it is below any similarity


@kernel
def best_pairs(
    similarities: np.ndarray,
    row_starts: np.ndarray,
    heights: np.ndarray,
    column_starts: np.ndarray,
    widths: np.ndarray,
    count: int,
    each_segment_once: bool,
) -> np.ndarray:
    """Return the mean of the ``count`` highest cells in each block of ``similarities``, as (queries, candidates).

    A block has one query's segments as its rows, and one candidate's as its columns.
    """
    scores = np.empty((len(row_starts), len(column_starts)), np.float32)
    for query in range(len(row_starts)):
        for candidate in range(len(column_starts)):
            height, width = heights[query], widths[candidate]
            block = similarities[row_starts[query] :, column_starts[candidate] :][:height, :width].copy()
            cells, total = block.ravel(), 0.0
            pick_count = min(count, min(height, width) if each_segment_once else height * width)
            for _ in range(pick_count):
                best = _USED
                for cell in cells:
                    best = max(best, cell)
                position = 0
                while cells[position] != best:
                    position += 1
                total += float(best)
                cells[position] = _USED
                if each_segment_once:
                    block[position // width] = block[:, position % width] = _USED
            scores[query, candidate] = total / pick_count
    return scores
