"""Alignment of a short tune's pitch classes, quick enough to try on every track of a catalogue.

A hum has too few notes, and too many wrong ones, to be found by n-grams. Here it is laid out in all 12 keys side by
side, so that one pass over a track's lead, at a byte a frame, aligns it in all of them.
"""

from collections.abc import Sequence

import numpy as np
from numpy import float32, int16

from coverfuse.features.alignment import best_score, kernel
from coverfuse.features.arrays import Arrays, join_ragged, lengths, presence
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.cqt import SPECTRUM_RATE
from coverfuse.features.melody.hearing import REST

SHORT_SECONDS = 35  # a longer tune has enough n-grams
_SAME, _NEAR, _OTHER, _ONE_RESTS, _GAP = 30, 18, -30, -6, 9  # gains of two frames, and the cost of a skip
_WALL = -10_000  # between keys: more than any path of a short tune scores
_LANES = 32  # rows of a multiple of this many cells are filled fastest


class ContourMatch(Scorer):
    """The best path's score for each frame of the shorter lead. It is NaN where both are long."""

    def __init__(self, feature: Feature, leads: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = presence(leads)
        self.lengths = lengths(leads)
        self.is_short = self.lengths <= SHORT_SECONDS * SPECTRUM_RATE
        self.leads, self.starts = join_ragged(leads)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        is_swapped = self.lengths[candidates] < self.lengths[queries]
        shorter = np.where(is_swapped, candidates, queries)
        longer = np.where(is_swapped, queries, candidates)
        return _match_pairs(self.leads, self.starts, shorter, longer, self.is_short)[:, None]

    def search(self, queries: np.ndarray) -> np.ndarray:
        return self.search_saved(queries, {"leads": self.leads, "starts": self.starts}, len(self.present), 0)

    def search_arrays(self, rows: np.ndarray) -> Arrays:
        leads, starts = join_ragged([self._lead(row) for row in rows])
        return {"leads": leads.astype(np.int8), "starts": starts}

    def search_saved(self, queries: np.ndarray, saved: Arrays, size: int, count: int) -> np.ndarray:
        similarities = np.full((len(queries), size), np.nan, float32)
        for place in np.flatnonzero(self.is_short[queries] & self.present[queries]):
            similarities[place] = _match_all(self._lead(queries[place]), saved["leads"], saved["starts"])
        return similarities

    def _lead(self, row: int) -> np.ndarray:
        return self.leads[self.starts[row] : self.starts[row + 1]]


@kernel
def _match_pairs(
    leads: np.ndarray, starts: np.ndarray, shorter: np.ndarray, longer: np.ndarray, is_short: np.ndarray
) -> np.ndarray:
    scores = np.full(len(shorter), np.nan, float32)
    gains = np.zeros((0, 0), int16)
    laid_out = -1
    for pair in np.argsort(shorter):
        track = shorter[pair]
        if is_short[track]:
            lead = leads[starts[track] : starts[track + 1]]
            if track != laid_out:
                gains = _in_all_keys(lead)
                laid_out = track
            other = leads[starts[longer[pair]] : starts[longer[pair] + 1]]
            scores[pair] = best_score(gains, other, _GAP) / (_SAME * len(lead))
    return scores


@kernel
def _match_all(lead: np.ndarray, leads: np.ndarray, starts: np.ndarray) -> np.ndarray:
    gains = _in_all_keys(lead)
    scores = np.empty(len(starts) - 1, float32)
    for track in range(len(scores)):
        scores[track] = best_score(gains, leads[starts[track] : starts[track + 1]], _GAP) / (_SAME * len(lead))
    return scores


@kernel
def _in_all_keys(lead: np.ndarray) -> np.ndarray:
    """The gain of each pitch class, and of a rest, against each frame of the lead in each key. Returns (13, cells)."""
    width = len(lead) + 2  # a step skips one column at most, so two walls keep a path in its key
    gains = np.full((REST + 1, -(-12 * width // _LANES) * _LANES), _WALL, int16)
    for key in range(12):
        for frame in range(len(lead)):
            column = gains[:, key * width + frame]
            if lead[frame] == REST:
                column[:] = _ONE_RESTS
                column[REST] = 0
            else:
                pitch = lead[frame] + key
                column[:] = _OTHER
                column[REST] = _ONE_RESTS
                column[(pitch + 1) % 12] = column[(pitch + 11) % 12] = _NEAR
                column[pitch % 12] = _SAME
    return gains
