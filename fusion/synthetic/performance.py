"""A synthetic performance of a song, with a random key, tempo, singer and accompaniment."""

import functools
from pathlib import Path

import librosa
import numpy as np
import soundfile
import soxr

from coverfuse.features.text import espeak
from coverfuse.features.text.g2p import voice_of
from coverfuse.synthetic.singer import RATE, Phrase, Style, reverberate
from coverfuse.synthetic.songbook import Song, parse_notes

_SINGERS = ("m3", "f3", "adam", "klatt", "f2", "m7")  # voice variants of espeak-ng
_CHORDS = np.array([(0, 4, 7), (5, 9, 0), (7, 11, 2), (9, 0, 4)])  # I, IV, V and vi, in semitones above the tonic
_BEATS_PER_CHORD = 2
_PLUCK_HARMONICS = 5
_FADE_RATE = 100  # a plucked note fades in, and out, in 1 / this many seconds
_PEAK = 0.9  # of full scale


def perform(song: Song, seed: int, *, sung: bool = True) -> np.ndarray:
    """Synthesise a song as mono float32 samples at 16 kHz. If it is not ``sung``, an instrument plays the tune."""
    generator = np.random.default_rng(seed)
    tonic = generator.integers(50, 59)  # a MIDI pitch
    beat_seconds = generator.uniform(0.36, 0.48)
    voice = f"{voice_of(song.language)}+{generator.choice(_SINGERS)}"
    style = Style(vibrato=generator.uniform(0.1, 0.3))
    brightness = generator.uniform(1, 2)

    lines = []
    for words, notation in song.lines:
        pitches, beats = parse_notes(notation)
        seconds = beats * beat_seconds
        if sung:
            tune = _spoken_phrase(words, voice).sing(tonic + pitches, seconds, style, generator)
        else:
            tune = _play_tune(tonic + 12 + pitches, seconds, brightness)
        chords = _play_chords(tonic + _harmonise(pitches, beats), _BEATS_PER_CHORD * beat_seconds, brightness)
        backing = np.resize(chords, len(tune))
        backing_level = generator.uniform(0.15, 0.4)
        lines.append(tune / tune.std() + backing_level * backing / backing.std())

    audio = reverberate(np.concatenate(lines), seconds=0.6, level=0.15, generator=generator)
    return (_PEAK * audio / np.abs(audio).max()).astype(np.float32)


def write_performance(path: Path, song: Song, seed: int, *, sung: bool = True) -> None:
    """Synthesise a song into an audio file, and make the file's folder if it is missing."""
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, perform(song, seed, sung=sung), RATE)


@functools.cache
def _spoken_phrase(words: str, voice: str) -> Phrase:
    speech = espeak.speak(words, voice)
    return Phrase(soxr.resample(speech, espeak.SAMPLE_RATE, RATE))


def _harmonise(pitches: np.ndarray, beats: np.ndarray) -> np.ndarray:
    """Choose, for every two beats, the chord that holds most of the tune. Return (chords, 3) semitones."""
    pitch_class_by_half_beat = np.repeat(pitches % 12, (2 * beats).astype(int))
    half_beats_per_chord = 2 * _BEATS_PER_CHORD
    chosen = []
    for start in range(0, len(pitch_class_by_half_beat), half_beats_per_chord):
        pitch_classes = pitch_class_by_half_beat[start : start + half_beats_per_chord]
        matches = [np.isin(pitch_classes, chord).sum() for chord in _CHORDS]
        chosen.append(np.argmax(matches))
    return _CHORDS[chosen]


def _play_tune(pitches: np.ndarray, seconds: np.ndarray, brightness: float) -> np.ndarray:
    notes = [_pluck(pitch, length, brightness) for pitch, length in zip(pitches, seconds, strict=True)]
    return np.concatenate(notes)


def _play_chords(chords: np.ndarray, seconds: float, brightness: float) -> np.ndarray:
    """Pluck each row of MIDI pitches together, for ``seconds`` each."""
    sounds = []
    for chord in chords:
        sounds.append(sum(_pluck(pitch, seconds, brightness) for pitch in chord))
    return np.hstack(sounds)


def _pluck(pitch: np.ndarray, seconds: float, brightness: float) -> np.ndarray:
    """Synthesise a plucked note at a MIDI pitch. A higher ``brightness`` makes its upper harmonics louder."""
    time = np.arange(int(seconds * RATE)) / RATE
    harmonics = np.arange(1, _PLUCK_HARMONICS + 1)[:, None]
    partials = np.sin(2 * np.pi * librosa.midi_to_hz(pitch) * harmonics * time) / harmonics ** (3 - brightness)
    decay = np.exp(-2 * time)
    fade_in = (time * _FADE_RATE).clip(max=1)
    fade_out = ((seconds - time) * _FADE_RATE).clip(max=1)
    return partials.sum(0) * decay * fade_in * fade_out
