"""Where two tracks match."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np


@dataclass(frozen=True)
class Passage:
    """A stretch of the query and the stretch of the candidate that it matches, in seconds; NaN where not known.

    Attributes:
        start: In the query.
        end: In the query.
        candidate_start: In the candidate.
        candidate_end: In the candidate.
        strength: How far it stands out, where 1 is about the best that strangers reach.
        semitones: By how many the candidate is higher, from -5 to 6.

    Example:
        >>> coverfuse.Passage(10, 50, 62, 100, strength=3)
    """

    start: float
    end: float
    candidate_start: float
    candidate_end: float
    strength: float
    semitones: float = np.nan


def best_paths(
    gains: np.ndarray, lookup: np.ndarray, gap: int, least: int, most: int
) -> Iterator[tuple[int, np.ndarray]]:
    """The best local alignment and, in the rows that it leaves, up to ``most`` in all that score ``least``.

    Each is its score, and its first and last row and its first and last column. The arguments are ``best_score``'s.
    """
    from coverfuse.features.alignment import best_score, find_passage

    def best_in(start: int, end: int) -> tuple[int, int, int]:
        return best_score(gains, lookup[start:end], gap), start, end

    free = [best_in(0, len(lookup))]
    for number in range(most):
        score, start, end = max(free, default=(0, 0, 0))
        if score < (least if number else 1):
            return
        cells = np.add(find_passage(gains, lookup[start:end], gap), [start, start, 0, 0])
        yield score, cells
        free.remove((score, start, end))
        free += [best_in(*rest) for rest in ((start, cells[0]), (cells[1] + 1, end)) if rest[1] > rest[0]]
