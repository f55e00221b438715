"""What lies between music and its spectrum: noise, talk, reverberation, a microphone and its band."""

import functools

import numpy as np
from numpy import float32

from coverfuse.features.alignment import kernel
from coverfuse.features.cqt import BINS, SPECTRUM_RATE, spectrum_from_audio
from coverfuse.features.decoding import RATE
from coverfuse.features.midi.rendering import smear
from coverfuse.features.midi.score import NOTE
from coverfuse.finetuning.melody_examples import FRAMES
from coverfuse.finetuning.melody_examples.voice import draw_manner, sing

_PLACES = np.arange(BINS)
_WAVES = np.cos(np.pi * np.arange(1, 9)[:, None] * _PLACES / BINS) / np.arange(1, 9)[:, None] ** 0.8
_ABOVE_BASS = 30  # the bin from which loudness is measured


def at_level(power: np.ndarray, decibels: float) -> np.ndarray:
    """Scale power (frames, bins), so that its frames that sound have this level above the bass."""
    totals = power[:, _ABOVE_BASS:].sum(1)
    typical = float(totals @ np.sqrt(totals)) / (float(np.sqrt(totals).sum()) + 1e-12)
    return power * float32(10 ** (decibels / 10) / max(typical, 1e-3 * float(power.max()), 1e-12))


def equaliser(generator: np.random.Generator, depth: float) -> np.ndarray:
    """A smooth random gain for each bin, whose log has about this deviation."""
    return np.exp(generator.normal(0, depth, len(_WAVES)) @ _WAVES).astype(float32)


def noise(generator: np.random.Generator) -> np.ndarray:
    """The magnitudes (``FRAMES``, ``BINS``) of noise, with a mean of 1 in each bin."""
    start = generator.integers(len(_noise()) - FRAMES)
    return _noise()[start : start + FRAMES]


def talk(generator: np.random.Generator) -> np.ndarray:
    """The power (``FRAMES``, ``BINS``) of someone speaking."""
    syllables = np.zeros(5 * int(FRAMES / SPECTRUM_RATE), NOTE)
    lengths = generator.uniform(0.1, 0.28, len(syllables))
    pauses = generator.exponential(0.4, len(syllables)) * (generator.random(len(syllables)) < 0.15)
    syllables["end"] = np.cumsum(lengths + pauses)
    syllables["start"] = syllables["end"] - lengths
    syllables["pitch"] = generator.normal(generator.uniform(43, 60), generator.uniform(1, 3), len(syllables))
    return smear(sing(syllables, draw_manner("speaker", generator), generator))


def record(power: np.ndarray, generator: np.random.Generator, *, may_talk: bool = True) -> np.ndarray:
    """The magnitudes of this power (``FRAMES``, ``BINS``), as some microphone in some room would pick it up."""
    power = at_level(power, 0)
    if may_talk and generator.random() < 0.1:
        power += at_level(talk(generator), generator.uniform(-10, 4))
    if generator.random() < 0.5:
        power += at_level((noise(generator) * equaliser(generator, 0.7)) ** 2, generator.uniform(-35, -6))
    gains = equaliser(generator, 0.25)
    if generator.random() < 0.2:  # a telephone, or an old recording
        gains /= 1 + np.exp((generator.uniform(0, 85) - _PLACES) / generator.uniform(5, 15), dtype=float32)
        gains /= 1 + np.exp((_PLACES - generator.uniform(185, 230)) / 4, dtype=float32)
    return np.sqrt(power) * gains


@kernel
def reverberate(power: np.ndarray, wet: float, decay: float) -> np.ndarray:
    """Add a tail that has ``wet`` times the power, and falls by ``decay`` in each frame."""
    result = np.empty_like(power)
    tail = np.zeros(BINS, float32)
    for frame in range(len(power)):
        for place in range(BINS):
            result[frame, place] = power[frame, place] + float32(wet) * tail[place]
            tail[place] = float32(decay) * tail[place] + float32(1 - decay) * power[frame, place] + float32(1e-20)
    return result


def transpose(spectrum: np.ndarray, bins: float) -> np.ndarray:
    """Move a spectrum (frames, ``BINS``) up by a number of bins. What comes in at an edge mirrors what was there."""
    whole = int(np.floor(bins))
    share = float32(bins - whole)
    sources = BINS - 1 - np.abs(BINS - 1 - np.abs(np.arange(-1, BINS) - whole))
    moved = spectrum.take(sources, 1)
    return moved[:, 1:] * (1 - share) + moved[:, :-1] * share if share else moved[:, 1:]


@functools.cache
def _noise() -> np.ndarray:
    spectrum = spectrum_from_audio(np.random.default_rng(0).standard_normal(600 * RATE, float32))
    return np.ascontiguousarray(spectrum / spectrum.mean(0))
