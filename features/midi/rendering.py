"""What a MIDI file sounds like on one plain instrument, with its lead brought forward and its drums left out.

The spectrum is drawn directly, a note at a time, which is many times as fast as making samples and transforming them.
"""

import functools
from pathlib import Path

import numpy as np
from numpy import float32

from coverfuse.features.alignment import kernel
from coverfuse.features.cqt import BINS, BINS_PER_SEMITONE, LOWEST_HERTZ, LOWEST_NOTE, SPECTRUM_RATE
from coverfuse.features.midi.lead import lead_notes
from coverfuse.features.midi.score import DRUMS, Score, read_score
from coverfuse.features.sampling import RATE

PEAK_REACH = 1.5  # bins on each side of a partial that respond to it
AGES = 7  # frames of a note that a timbre holds
_HARMONICS = np.arange(1, 9)
_AMPLITUDES = 1 / _HARMONICS**1.2
_FADE = 0.12 * SPECTRUM_RATE  # of the log amplitude, a second
_LEAD_LEVEL, _BACKING_LEVEL = 0.2, 0.16  # amplitudes of the lead, and of all the rest together
_WINDOW_CYCLES = 68.5  # the length of the transform's windows
_WAVE_SAMPLES, _RAMP_SAMPLES = 2048, 160
_MOST_VOICES = 48  # notes that may sound at once in samples


def midi_spectrum(path: str | Path) -> np.ndarray:
    """The magnitudes (frames, ``BINS``) that ``spectrum_from_audio`` would give of the file's sound."""
    return score_spectrum(read_score(path))


def midi_samples(path: str | Path) -> np.ndarray:
    """The file's sound, as mono float32 at 16 kHz."""
    notes = balanced_notes(read_score(path))
    samples = np.zeros(int(notes["end"].max(initial=1) * RATE) + _RAMP_SAMPLES, float32)
    phases = 2 * np.pi * np.arange(_WAVE_SAMPLES) / _WAVE_SAMPLES
    waves = np.cumsum(_AMPLITUDES[:, None] * np.sin(_HARMONICS[:, None] * phases), axis=0).astype(float32)
    _add_waves(samples, notes, waves)
    samples /= max(1.0, samples.max(), -samples.min())
    return samples


def score_spectrum(score: Score) -> np.ndarray:
    """The magnitudes (frames, ``BINS``) of a score's sound."""
    notes = balanced_notes(score)
    frames = int(notes["end"].max(initial=1) * SPECTRUM_RATE) + 1
    return np.sqrt(smear(note_power(notes, plain_timbres(), frames)))


def balanced_notes(score: Score) -> np.ndarray:
    """The pitched notes, at levels that put the lead a little above the whole of its accompaniment."""
    notes = score.notes.copy()
    is_lead = np.zeros(len(notes), bool)
    is_lead[lead_notes(score)] = True
    is_pitched = notes["program"] != DRUMS
    backing = notes[is_pitched & ~is_lead]
    energy = np.sum(backing["level"] ** 2 * (backing["end"] - backing["start"]).clip(0, 1))
    seconds = max(len(np.unique(backing["start"].astype(int))), 1)
    notes["level"] *= _BACKING_LEVEL / max(np.sqrt(energy / seconds), backing["level"].max(initial=1e-3))
    notes["level"][is_lead] = _LEAD_LEVEL
    notes["program"] = 0
    return notes[is_pitched]


@functools.cache
def plain_timbres() -> np.ndarray:
    """The power (1, 128 pitches, ``AGES``, ``BINS``) of the plain instrument's notes, frame by frame."""
    semitones = np.arange(128)[:, None] - LOWEST_NOTE + 12 * np.log2(_HARMONICS)
    distances = (np.arange(BINS) - BINS_PER_SEMITONE * semitones[..., None]) / PEAK_REACH
    magnitudes = _AMPLITUDES @ np.cos(np.pi / 2 * distances.clip(-1, 1)) ** 2
    fading = _loudness((np.arange(AGES) + 0.5) / SPECTRUM_RATE)
    power = (magnitudes[None, :, None] * fading[:, None]) ** 2
    return (power * (power > 1e-12)).astype(float32)


@kernel
def note_power(notes: np.ndarray, timbres: np.ndarray, frames: int) -> np.ndarray:
    """Sum the notes' power (frames, ``BINS``), each from the row of ``timbres`` that its program names."""
    power = np.zeros((frames, BINS), float32)
    for note in notes:
        start = note["start"] * SPECTRUM_RATE
        end = note["end"] * SPECTRUM_RATE
        timbre = timbres[note["program"] % len(timbres), note["pitch"]]
        for frame in range(max(int(start), 0), min(int(np.ceil(end)), frames)):
            share = min(end, frame + 1) - max(start, frame)
            gain = float32(max(share, 0) ** 1.5 * note["level"] ** 2)
            source = timbre[min(max(int(frame + 0.5 - start), 0), AGES - 1)]
            target = power[frame]
            for place in range(BINS):
                target[place] += gain * source[place]
    return power


def smear(power: np.ndarray) -> np.ndarray:
    """Blur power (frames, ``BINS``) along time as the transform does, whose low bins have long windows."""
    return _weigh_neighbours(power, _smear_weights())


@functools.cache
def _smear_weights() -> np.ndarray:
    hertz = LOWEST_HERTZ * 2 ** (np.arange(BINS) / BINS_PER_SEMITONE / 12)
    deviations = np.hypot(0.13 * _WINDOW_CYCLES / hertz * SPECTRUM_RATE, 0.2)  # frames
    weights = np.exp(-0.5 * (np.arange(-2, 3)[:, None] / deviations) ** 2)
    return (weights * (weights > 1e-4) / weights.sum(0)).astype(float32)


@kernel
def _weigh_neighbours(power: np.ndarray, weights: np.ndarray) -> np.ndarray:
    blurred = np.zeros_like(power)
    reach = len(weights) // 2
    for frame in range(len(power)):
        for neighbour in range(max(frame - reach, 0), min(frame + reach + 1, len(power))):
            target = blurred[frame]
            source = power[neighbour]
            weight = weights[neighbour - frame + reach]
            for place in range(BINS):
                target[place] += weight[place] * source[place]
    return blurred


@kernel
def _loudness(seconds: np.ndarray) -> np.ndarray:
    """A note fades for about a second, and then holds."""
    return np.exp(-_FADE * np.minimum(seconds, (AGES - 0.5) / SPECTRUM_RATE))


@kernel
def _add_waves(samples: np.ndarray, notes: np.ndarray, waves: np.ndarray) -> None:
    """Add each note from one cycle of ``waves``, whose row ``n`` has ``n + 1`` harmonics."""
    envelope = _loudness(np.arange(2 * RATE) / RATE)
    voice_ends = np.zeros(_MOST_VOICES)
    for note in notes:
        hertz = 440 * 2 ** ((note["pitch"] - 69) / 12)
        harmonics = min(int(RATE / 2 / hertz), len(waves))
        voice = voice_ends.argmin()
        if not harmonics or voice_ends[voice] > note["start"]:
            continue
        voice_ends[voice] = note["end"]
        wave = waves[harmonics - 1]
        target = samples[int(note["start"] * RATE) : int(note["end"] * RATE)]
        for sample in range(len(target)):
            ramp = min(sample, len(target) - sample, _RAMP_SAMPLES) / _RAMP_SAMPLES
            place = int(sample * hertz / RATE * _WAVE_SAMPLES) % _WAVE_SAMPLES
            target[sample] += note["level"] * ramp * envelope[min(sample, len(envelope) - 1)] * wave[place]
