"""A synthetic voice that sings, hums, whistles or speaks some notes: wavering, gliding, and with changing vowels."""

import functools
from typing import NamedTuple

import numpy as np
from numpy import float32

from coverfuse.features.alignment import kernel
from coverfuse.features.cqt import BINS, BINS_PER_SEMITONE, LOWEST_HERTZ, LOWEST_NOTE, SPECTRUM_RATE
from coverfuse.features.midi.rendering import PEAK_REACH
from coverfuse.finetuning.melody_examples import FRAMES

_STEPS = 8  # of the pitch contour in a frame
_STEP_RATE = SPECTRUM_RATE * _STEPS
_HERTZ = LOWEST_HERTZ * 2 ** (np.arange(BINS) / BINS_PER_SEMITONE / 12)
_HARMONIC_BINS = 12 * BINS_PER_SEMITONE * np.log2(np.arange(1, 41))
_FINE = 16  # places of a partial within a bin
_PEAKS = np.cos(np.pi / 2 * ((np.arange(-1, 3) - np.arange(_FINE)[:, None] / _FINE) / PEAK_REACH).clip(-1, 1)) ** 2
_VOWELS = 512
# A sudden change in a partial spreads over the bins around it, the more so where their windows are long.
_SPLASH_BINS = 12
_SPLASH_DISTANCES = np.abs(np.arange(-_SPLASH_BINS, _SPLASH_BINS + 1))
_SPLASH = (0.24 / _SPLASH_DISTANCES.clip(2) * np.exp(-((_SPLASH_DISTANCES / 9) ** 2))).astype(float32)
_SPLASH_GAINS = np.minimum(220 / _HERTZ, 1.2)


class Manner(NamedTuple):
    """How a voice performs. Pitches are in semitones, and times in seconds."""

    glide: float  # the time that it takes to reach a note
    scoop: float  # how far below a note it may start, and how far it may fall at the end
    vibrato: float
    vibrato_hertz: float
    wander: float
    intonation: float  # the deviation of a note's error
    drift: float  # of the tuning, over the excerpt
    consonants: float  # the share of the notes that start with one
    slope: float  # harmonic ``n`` has an amplitude of ``n ** -slope``
    fundamental: float  # the gain of the first harmonic
    formants: float  # the power to which the vowels' resonances are raised; 0 for a hum
    breath: float
    narrowing: float  # the share by which intervals are sung too small


def draw_manner(kind: str, generator: np.random.Generator) -> Manner:
    """The manner of a "singer", an "amateur" who may hum, a "whistler" or a "speaker"."""
    lows = Manner(0.06, 0.3, -0.2, 4.5, 0.04, 0.02, 0.0, 0.3, 0.8, 0.35, 0.5, 0.0, 0.0)
    highs = Manner(0.22, 3.0, 0.8, 7.0, 0.28, 0.2, 0.1, 0.9, 2.0, 1.6, 1.1, 0.04, 0.0)
    if kind in ("amateur", "whistler"):
        lows = lows._replace(
            vibrato=-0.6, intonation=0.1, consonants=0.0, formants=0.0, fundamental=0.7, narrowing=-0.15
        )
        highs = highs._replace(vibrato=0.5, intonation=0.55, drift=0.8, wander=0.35, glide=0.3, fundamental=3.0)
        highs = highs._replace(narrowing=0.22)
    if kind == "whistler":
        lows = lows._replace(slope=4.0, fundamental=1.0, consonants=0.0)
        highs = highs._replace(slope=8.0, formants=0.1, breath=0.01)
    if kind == "speaker":
        lows = lows._replace(glide=0.2, scoop=2.0, wander=0.7, intonation=0.5, consonants=0.7)
        highs = highs._replace(glide=0.4, scoop=4.0, wander=1.6, intonation=1.0, vibrato=0.0)
    shares = generator.random(len(lows))
    return Manner(*(np.array(lows) * (1 - shares) + np.array(highs) * shares).clip(0))


def sing(notes: np.ndarray, manner: Manner, generator: np.random.Generator) -> np.ndarray:
    """The power (``FRAMES``, ``BINS``) of one voice that performs the notes, which do not overlap."""
    noise = generator.standard_normal((2, FRAMES * _STEPS))
    pitches, amplitudes, vowels = _contour(notes, manner, generator.random((len(notes) + 1, 8)), noise)
    harmonics = np.arange(1.0, len(_HARMONIC_BINS) + 1) ** -manner.slope
    harmonics *= np.exp(generator.normal(0, 0.3, len(harmonics)))
    harmonics[0] *= manner.fundamental
    used, places = np.unique(vowels[_STEPS // 2 :: _STEPS], return_inverse=True)
    resonances = np.exp(_log_resonances()[used] * float32(manner.formants))[places]
    return (_partials(pitches, amplitudes, harmonics, manner.breath) * resonances) ** 2


@functools.cache
def _log_resonances() -> np.ndarray:
    """The log gains (``_VOWELS``, ``BINS``) of random vocal tracts, each of four resonators in a row."""
    generator = np.random.default_rng(0)
    centres = generator.uniform([280, 850, 2300, 3200], [900, 2400, 3100, 4200], (_VOWELS, 4))[..., None]
    widths = generator.uniform([90, 110, 160, 250], [220, 280, 400, 600], (_VOWELS, 4))[..., None]
    gains = centres**2 / np.hypot(centres**2 - _HERTZ**2, widths * _HERTZ)
    return np.log(gains).sum(1).astype(float32) * float32(0.8)


@kernel
def _contour(
    notes: np.ndarray, manner: Manner, chances: np.ndarray, noise: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The pitch, the amplitude and the vowel at each step. ``chances`` are uniform numbers, a row for each note."""
    steps = FRAMES * _STEPS
    pitches = np.zeros(steps)
    amplitudes = np.zeros(steps)
    vowels = np.zeros(steps, np.int64)
    middle = notes["pitch"].sum() / max(len(notes), 1)
    pitch = wander = tremble = last_end = -1.0
    for number in range(len(notes)):
        note = notes[number]
        error, scoop, fall, consonant, level, fade, vowel, vibrato = chances[number]
        start = note["start"] * _STEP_RATE
        end = note["end"] * _STEP_RATE
        target = note["pitch"] + manner.narrowing * (middle - note["pitch"]) + manner.intonation * 3.5 * (error - 0.5)
        if number == 0 or start - last_end > 4:
            pitch = target - manner.scoop * scoop
        elif scoop > 0.75:
            pitch -= manner.scoop * (scoop - 0.75) * 3
        last_end = end
        is_last = number + 1 == len(notes) or notes[number + 1]["start"] - note["end"] > 0.15
        silent_steps = (1 + 4 * vowel * 7 % 4) if consonant < manner.consonants else 0
        for step in range(max(int(start), 0), min(int(end), steps)):
            age = (step - start) / _STEP_RATE
            left = (end - step) / _STEP_RATE
            aim = target - (manner.scoop * fall**2 * 1.5 if is_last and left < 0.12 else 0)
            pitch += (aim - pitch) * min(1, 2.5 / (manner.glide * _STEP_RATE))
            wander = 0.88 * wander + 0.47 * noise[0, step]
            tremble = 0.85 * tremble + 0.5 * noise[1, step]
            depth = manner.vibrato * (0.4 + vibrato) * min(max(age - 0.15, 0) / 0.3, 1)
            pitches[step] = (
                pitch
                + manner.wander * wander
                + depth * np.sin(2 * np.pi * manner.vibrato_hertz * age)
                + manner.drift * (2 * chances[-1, 0] - 1) * (step / steps - 0.5) * 2
            )
            amplitude = np.exp(1.0 * level + 0.2 * tremble - (fade - 0.25) * min(age, 1.5)) * min(left / 0.06, 1)
            amplitudes[step] = amplitude * (0.1 if step - start < silent_steps else 1)
            vowels[step] = int(vowel * _VOWELS + (age > 0.2 + fall)) % _VOWELS
    return pitches, amplitudes, vowels


@kernel
def _partials(pitches: np.ndarray, amplitudes: np.ndarray, harmonics: np.ndarray, breath: float) -> np.ndarray:
    """The magnitudes (``FRAMES``, ``BINS``) of the contour's harmonics and of its breath."""
    magnitudes = np.zeros((FRAMES, BINS + 4), float32)
    changes = np.zeros((FRAMES, BINS), float32)
    for step in range(1, len(pitches) - 1):
        if amplitudes[step] == 0:
            continue
        row = magnitudes[step // _STEPS]
        bend = abs(pitches[step] - pitches[step - 1]) if amplitudes[step - 1] else 0.0
        rise = max(amplitudes[step] - amplitudes[step - 1], 0) + max(amplitudes[step] - amplitudes[step + 1], 0)
        change = 0.5 * rise + amplitudes[step] * min(0.4 * bend**2, 0.5)
        fundamental = (pitches[step] - LOWEST_NOTE) * BINS_PER_SEMITONE
        for harmonic in range(len(harmonics)):
            place = fundamental + _HARMONIC_BINS[harmonic]
            if place >= BINS:
                break
            if place >= 0:
                peak = _PEAKS[int(place * _FINE) % _FINE]
                changes[step // _STEPS, min(round(place), BINS - 1)] += change * harmonics[harmonic]
                for offset in range(4):
                    row[int(place) + offset] += amplitudes[step] * harmonics[harmonic] * peak[offset]
    for frame in range(FRAMES):
        magnitudes[frame] += float32(breath * 0.3 * amplitudes[frame * _STEPS : (frame + 1) * _STEPS].sum())
    return magnitudes[:, 1 : BINS + 1] / float32(_STEPS) + _splashes(changes)


@kernel
def _splashes(changes: np.ndarray) -> np.ndarray:
    """The magnitudes (``FRAMES``, ``BINS``) that these changes of amplitude spread around them."""
    splashes = np.zeros((FRAMES, BINS + 2 * _SPLASH_BINS), float32)
    for frame in range(FRAMES):
        for place in range(BINS):
            if changes[frame, place]:
                gain = float32(changes[frame, place] * _SPLASH_GAINS[place])
                for offset in range(len(_SPLASH)):
                    splashes[frame, place + offset] += gain * _SPLASH[offset]
    return splashes[:, _SPLASH_BINS:-_SPLASH_BINS]
