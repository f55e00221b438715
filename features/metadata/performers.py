"""Telling performers from songs in titles such as "A - B", by what the catalogue's other titles suggest."""

import math
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from coverfuse.features.bags import Statistics, bag_of, keys_of, look_up
from coverfuse.features.metadata.titles import Part, performer_chances

_ROUNDS = 2
_VOTE_WEIGHT = 0.8  # of other titles' votes, beside a part's place and wording
_LARGEST_VOTE = 4.0  # log odds; a name's votes add up to no more, either way


def settle_performers(
    tracks: Sequence[Sequence[Part]], artists: Sequence[frozenset[str]], statistics: Statistics
) -> list[list[Part]]:
    """Revise each part's chance of being a performer: a name has the same role wherever it appears.

    If "Hurt" stands alone in one title, then in "Hurt - Johnny Cash" the other part is the performer, and so
    it is in "One - Johnny Cash". No label is used.
    """
    settled = [list(parts) for parts in tracks]
    keys = keys_of(part.text for parts in tracks for part in parts)
    starts = np.cumsum([0, *map(len, tracks)])

    def count_votes(rows: list[int]) -> np.ndarray:
        """Sum, for each name, its log odds of being a performer in these tracks' titles and artists."""
        ballots = [(part.text, _log_odds(part)) for row in rows for part in settled[row]]
        ballots += [(name, 2.0) for row in rows for name in artists[row]]
        return bag_of(keys_of(name for name, _ in ballots), [vote for _, vote in ballots])

    for round_number in range(_ROUNDS):
        votes = look_up(statistics.get(f"performers.{round_number}", count_votes), keys).tolist()
        for row, parts in enumerate(tracks):
            undecided = [number for number, part in enumerate(parts) if part.performer and part.weight == 1]
            log_odds = []
            for number in undecided:
                vote = votes[starts[row] + number]
                if statistics.catalogue[row]:  # a title does not vote on itself
                    vote -= _log_odds(settled[row][number])
                vote = min(max(vote, -_LARGEST_VOTE), _LARGEST_VOTE)
                log_odds.append(-math.log(1 - parts[number].performer) + _VOTE_WEIGHT * vote)
            for number, chance in zip(undecided, performer_chances(log_odds), strict=True):
                settled[row][number] = replace(parts[number], performer=chance)
    return settled


def _log_odds(part: Part) -> float:
    """Return the log odds that a part names a performer, short of certainty."""
    chance = min(max(part.performer, 0.1), 0.9)
    return math.log(chance / (1 - chance))
