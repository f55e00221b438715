"""A synthetic performance of a song: its own key, tempo, singer and accompaniment."""

import functools
from pathlib import Path

import librosa
import numpy as np
import soundfile
import soxr

from coverfuse.features.text import espeak
from coverfuse.features.text.g2p import voice_of
from coverfuse.synthetic.singer import RATE, Phrase, Style, reverberate
from coverfuse.synthetic.songbook import Song, notes

_SINGERS = ("m3", "f3", "adam", "klatt", "f2", "m7")
_CHORDS = np.array([(0, 4, 7), (5, 9, 0), (7, 11, 2), (9, 0, 4)])  # I, IV, V and vi


def perform(song: Song, seed: int, *, sung: bool = True) -> np.ndarray:
    """16 kHz audio. If it is not ``sung``, an instrument takes the tune."""
    generator = np.random.default_rng(seed)
    key, beat = generator.integers(50, 59), generator.uniform(0.36, 0.48)
    voice = f"{voice_of(song.language)}+{generator.choice(_SINGERS)}"
    style, brightness = Style(vibrato=generator.uniform(0.1, 0.3)), generator.uniform(1, 2)
    parts = []
    for words, written in song.lines:
        pitches, beats = notes(written)
        if sung:
            tune = _phrase(words, voice).sing(key + pitches, beats * beat, style, generator)
        else:
            tune = np.concatenate(
                [_pluck(key + 12 + p, b * beat, brightness) for p, b in zip(pitches, beats, strict=True)]
            )
        chords = [sum(_pluck(key + p, 2 * beat, brightness) for p in chord) for chord in _harmonise(pitches, beats)]
        backing = np.resize(np.hstack(chords), len(tune))
        parts.append(tune / tune.std() + generator.uniform(0.15, 0.4) * backing / backing.std())
    audio = reverberate(np.concatenate(parts), 0.6, 0.15, generator)
    return (0.9 * audio / np.abs(audio).max()).astype(np.float32)


def write_performance(path: Path, song: Song, seed: int, *, sung: bool = True) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, perform(song, seed, sung=sung), RATE)


@functools.cache
def _phrase(words: str, voice: str) -> Phrase:
    return Phrase(soxr.resample(espeak.speak(words, voice), espeak.SAMPLE_RATE, RATE))


def _harmonise(pitches: np.ndarray, beats: np.ndarray) -> np.ndarray:
    """For every two beats, the chord that holds most of the tune."""
    halves = np.repeat(pitches % 12, (2 * beats).astype(int))
    bars = [halves[start : start + 4] for start in range(0, len(halves), 4)]
    return _CHORDS[[np.argmax([np.isin(bar, chord).sum() for chord in _CHORDS]) for bar in bars]]


def _pluck(pitch: np.ndarray, seconds: float, brightness: float) -> np.ndarray:
    time, harmonics = np.arange(int(seconds * RATE)) / RATE, np.arange(1, 6)[:, None]
    wave = (np.sin(2 * np.pi * librosa.midi_to_hz(pitch) * harmonics * time) / harmonics ** (3 - brightness)).sum(0)
    return wave * np.exp(-2 * time) * (time * 100).clip(max=1) * ((seconds - time) * 100).clip(max=1)
