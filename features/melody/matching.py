"""The melody modality's main scorer: local alignment of the encoder's frames."""

import itertools
from collections.abc import Sequence

import numpy as np
from numpy import float32

from coverfuse.features.arrays import lengths, presence
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.cqt import SPECTRUM_RATE
from coverfuse.features.melody.paths import best_key, best_matches, by_chance
from coverfuse.features.passages import Passage, nearest_key_change
from coverfuse.models import cores
from coverfuse.models.byte_products import has_fast_bytes

_MANY_CELLS = 2e9  # for which faster products repay the import of torch


class TuneAlignment(Scorer):
    """The log of the best path's score, as a multiple of the best that non-covers of those lengths reach."""

    def __init__(self, feature: Feature, frames: Sequence[np.ndarray | None]):
        self.features = (feature,)
        self.present = presence(frames)
        self.lengths = lengths(frames)
        self.frames = frames

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        with cores.busy():
            fast = has_fast_bytes(worth_importing=self.lengths[queries] @ self.lengths[candidates] >= _MANY_CELLS)
            pairs = zip(map(self._tune, queries), map(self._tune, candidates), strict=True)
            return np.array([_similarity(*pair, fast) for pair in pairs], float32).reshape(-1, 1)

    def align(self, query: int, candidate: int, most: int) -> list[Passage]:
        passages = []
        for strength, shift, rows, columns in best_matches(self._tune(query), self._tune(candidate), most):
            seconds = np.array([rows.start, rows.stop, columns.start, columns.stop]) / SPECTRUM_RATE
            start, end, candidate_start, candidate_end = seconds.tolist()
            semitones = nearest_key_change(shift)
            passages.append(Passage(start, end, candidate_start, candidate_end, strength, semitones))
        return passages

    def _tune(self, row: int) -> np.ndarray:
        return np.asarray(self.frames[row])


def tune_similarities(tunes: Sequence[np.ndarray]) -> np.ndarray:
    """The square matrix of ``TuneAlignment``'s scores, with 0 on its diagonal."""
    fast = has_fast_bytes(worth_importing=True)
    similarities = np.zeros((len(tunes), len(tunes)), float32)
    for first, second in itertools.combinations(range(len(tunes)), 2):
        similarities[first, second] = _similarity(tunes[first], tunes[second], fast)
    return similarities + similarities.T


def _similarity(query: np.ndarray, candidate: np.ndarray, fast: bool) -> float:
    _, score = best_key(query, candidate, fast=fast)
    return float(np.log(0.1 + score / by_chance(len(query), len(candidate))))
