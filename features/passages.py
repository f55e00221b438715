"""Passages: where two tracks match. ``Scorer.align`` finds them, and every answer that names a place reads them."""

from collections.abc import Iterator
from dataclasses import dataclass, field

import numpy as np


@dataclass(frozen=True)
class Passage:
    """A stretch of the query and the stretch of the candidate that it matches, in seconds; NaN where not known.

    Attributes:
        start: In the query.
        end: In the query.
        candidate_start: In the candidate.
        candidate_end: In the candidate.
        strength: How far it stands out, where 1 is about the best that non-covers reach.
        semitones: By how many the candidate is higher, from -5 to 6.
        similarity: For a page's picture, the cosines of the query's frames (rows) and the candidate's.
        phones: For a report, the passage's last phones in the query and in the candidate, in IPA.

    Example:
        >>> coverfuse.Passage(10, 50, 62, 100, strength=3)
    """

    start: float
    end: float
    candidate_start: float
    candidate_end: float
    strength: float
    semitones: float = np.nan
    similarity: np.ndarray | None = field(default=None, compare=False, repr=False)
    phones: tuple[str, str] | None = None


def nearest_key_change(shift: int) -> int:
    """Return a shift of 0 to 11 semitones upward as the smaller move up or down, from -5 to 6."""
    return (shift + 5) % 12 - 5


def best_paths(
    gains: np.ndarray, lookup: np.ndarray, gap: int, least: int, most: int
) -> Iterator[tuple[int, np.ndarray]]:
    """Yield the best local alignment, and then the best ones in the rows that it leaves free.

    The first three arguments are those of ``alignment.best_score``. There are at ``most`` so many paths, and all but
    the first score at ``least`` so much. Each comes as its score and (first row, last row, first column, last column).
    """
    from coverfuse.features.alignment import best_score, find_passage

    def scored(start: int, end: int) -> tuple[int, int, int]:
        return best_score(gains, lookup[start:end], gap), start, end

    free_spans = [scored(0, len(lookup))]
    for number in range(most):
        score, start, end = max(free_spans, default=(0, 0, 0))
        if score < (least if number else 1):
            return
        cells = np.add(find_passage(gains, lookup[start:end], gap), [start, start, 0, 0])
        yield score, cells
        if number + 1 < most:
            free_spans.remove((score, start, end))
            remainders = (start, cells[0]), (cells[1] + 1, end)
            free_spans += [scored(first, last) for first, last in remainders if last > first]
