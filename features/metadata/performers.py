"""Telling performers from songs in titles such as "A - B", by what the catalogue's other titles suggest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverfuse.features.bags import Statistics, bag_of, keys_of, look_up
from coverfuse.features.metadata.titles import Part, performer_chances

_ROUNDS, _TRUST, _MOST_SWAY = 2, 0.8, 4.0


def settle_performers(
    tracks: Sequence[Sequence[Part]], artists: Sequence[frozenset[str]], statistics: Statistics
) -> list[list[Part]]:
    """Revise each part's chance of being a performer: a name has the same role wherever it appears.

    If "Hurt" stands alone in one title, then in "Hurt - Johnny Cash" the other part is the performer, and so
    it is in "One - Johnny Cash". No label is used.
    """
    settled = [list(parts) for parts in tracks]
    keys, starts = keys_of(part.text for parts in tracks for part in parts), np.cumsum([0, *map(len, tracks)])

    def count_votes(rows: list[int]) -> np.ndarray:
        cast = [(part.text, _log_odds(part)) for row in rows for part in settled[row]]
        cast += [(name, 2.0) for row in rows for name in artists[row]]
        return bag_of(keys_of(name for name, _ in cast), [vote for _, vote in cast])

    for turn in range(_ROUNDS):
        votes = look_up(statistics.get(f"performers.{turn}", count_votes), keys).tolist()
        for row, parts in enumerate(tracks):
            doubtful = [number for number, part in enumerate(parts) if part.performer and part.weight == 1]
            voted = bool(statistics.catalogue[row])
            others = [votes[starts[row] + n] - voted * _log_odds(settled[row][n]) for n in doubtful]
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
