"""Batches that mix synthetic arrangements with real recordings, as far as there are any of each."""

import numpy as np
from numpy import float32

from coverfuse.finetuning.melody_examples.arranging import Arranger
from coverfuse.finetuning.melody_examples.recordings import Recordings
from coverfuse.models.training.melody import Batch

_PAIRS, _REAL_PAIRS, _REAL_EXCERPTS = 14, 4, 6


def draw_batch(arranger: Arranger | None, recordings: Recordings | None, generator: np.random.Generator) -> Batch:
    """Draw pairs, and then some excerpts that only teach what the lead is."""
    pairs, singles = [], []
    if recordings and recordings.links:
        pairs += [recordings.pair(arranger, generator) for _ in range(_REAL_PAIRS if arranger else _PAIRS)]
    if recordings:
        singles += [recordings.excerpt(arranger, generator) for _ in range(_REAL_EXCERPTS)]
    if arranger:
        while len(pairs) < _PAIRS:
            pairs += arranger.pairs(generator)
        singles.append(arranger.tuneless(generator))
    excerpts = [excerpt for pair in pairs for excerpt in (pair.first, pair.second)] + singles
    return Batch(
        np.array([excerpt.spectrum for excerpt in excerpts], float32),
        np.array([excerpt.lead for excerpt in excerpts], float32),
        np.array([pair.places for pair in pairs], float32),
        np.array([pair.semitones for pair in pairs]),
    )
