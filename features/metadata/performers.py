"""Telling performers from songs in titles such as "A - B", by what the catalogue's other titles suggest."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverfuse.features.metadata.titles import Part, performer_chances

_ROUNDS, _TRUST, _MOST_SWAY = 2, 0.8, 4.0


def settle_performers(
    tracks: Sequence[Sequence[Part]], artists: Sequence[frozenset[str]], catalogue: np.ndarray
) -> list[list[Part]]:
    """Revise each part's chance of being a performer: a name has the same role wherever it appears.

    If "Hurt" stands alone in one title, then in "Hurt - Johnny Cash" the other part is the performer, and so
    it is in "One - Johnny Cash". No label is used.
    """
    settled = [list(parts) for parts in tracks]
    for _ in range(_ROUNDS):
        votes: dict[str, float] = defaultdict(float)
        for row in np.flatnonzero(catalogue).tolist():
            for part in settled[row]:
                votes[part.text] += _log_odds(part)
            for name in artists[row]:
                votes[name] += 2
        for row, parts in enumerate(tracks):
            doubtful = [number for number, part in enumerate(parts) if part.performer and part.weight == 1]
            others = [votes[parts[n].text] - catalogue[row] * _log_odds(settled[row][n]) for n in doubtful]
            odds = [
                -math.log(1 - parts[n].performer) + _TRUST * min(max(vote, -_MOST_SWAY), _MOST_SWAY)
                for n, vote in zip(doubtful, others, strict=True)
            ]
            for number, chance in zip(doubtful, performer_chances(odds), strict=True):
                settled[row][number] = replace(parts[number], performer=chance)
    return settled


def _log_odds(part: Part) -> float:
    chance = min(max(part.performer, 0.1), 0.9)
    return math.log(chance / (1 - chance))
