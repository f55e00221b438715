"""The mean of the best few pairs of segments; each segment once, if asked, as in CLEWS (Serrà et al. 2025)."""

import numpy as np

from coverfuse.features.alignment import kernel

_USED = np.float32(-3e38)


@kernel
def best_pairs(
    similarities: np.ndarray,
    rows: np.ndarray,
    heights: np.ndarray,
    columns: np.ndarray,
    widths: np.ndarray,
    count: int,
    once: bool,
) -> np.ndarray:
    """One number for each block of ``similarities``."""
    scores = np.empty((len(rows), len(columns)), np.float32)
    for query in range(len(rows)):
        for candidate in range(len(columns)):
            height, width = heights[query], widths[candidate]
            block = similarities[rows[query] :, columns[candidate] :][:height, :width].copy()
            cells, total = block.ravel(), 0.0
            taken = min(count, min(height, width) if once else height * width)
            for _ in range(taken):
                best = _USED
                for cell in cells:
                    best = max(best, cell)
                place = 0
                while cells[place] != best:
                    place += 1
                total += float(best)
                cells[place] = _USED
                if once:
                    block[place // width] = block[:, place % width] = _USED
            scores[query, candidate] = total / taken
    return scores
