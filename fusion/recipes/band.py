"""Random band music from FluidSynth, as backing for synthetic singing and as instrumental examples."""

import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import mido
import numpy as np

from coverfuse.features.decoding import RATE, decode

MAJOR_SCALE = np.array([0, 2, 4, 5, 7, 9, 11])  # each degree's semitones above the tonic

# General MIDI programs. The leads include the instruments that are most like a voice.
_CHORD_PROGRAMS = [
    0, 1, 2, 4, 5, 16, 17, 18, 19, 21, 24, 25, 25, 26, 27, 27, 28, 29, 30, 30, 46, 48, 49, 50, 61, 89, 104,
]  # fmt: skip
_LEAD_PROGRAMS = [
    0, 11, 21, 22, 24, 26, 29, 30, 40, 41, 42, 56, 57, 59, 64, 65, 66, 68, 71, 73, 75, 80, 81, 105, 110, 111,
]  # fmt: skip
_BASS_PROGRAMS = (32, 40)  # a range, without its end
_DRUM_KITS = [0, 8, 16, 24, 25, 32, 40]

# General MIDI percussion keys.
_KICK = 36
_SNARES = [38, 39, 40]  # two snare drums and a clap
_CYMBALS = [42, 42, 46, 51, 54, 70]  # hi-hats, a ride cymbal, a tambourine and maracas

_CHANNEL_COUNT = 16
_CHORD_CHANNELS = 3  # the first three
_BASS_CHANNEL = 3
_LEAD_CHANNEL = 4
_DRUM_CHANNEL = 9

_BEATS_PER_BAR = 4
_TICKS_PER_BEAT = 480
_SOUNDING_SHARE = 0.95  # of a note's length, so that it ends before the next one starts
_OCTAVE = 7  # scale degrees
_CHORD_ROOTS = [0, 0, 1, 2, 3, 3, 4, 4, 5, 5]  # scale degrees to draw from; the commoner ones are listed twice
_CHORD_TONES = (0, 2, 4, 7)  # scale degrees above the root
_LOOP_BARS = 4

Rhythm = list[tuple[float, float]]  # the start and the length, in beats, of each note of a bar


class Note(NamedTuple):
    channel: int
    start: float  # beats
    length: float  # beats
    pitch: int


@dataclass(frozen=True)
class _ChordPart:
    """What one instrument plays over each bar's chord."""

    channel: int
    rhythm: Rhythm
    is_arpeggio: bool


def play(seconds: float, soundfont: Path, generator: np.random.Generator, *, lead: bool) -> np.ndarray:
    """Synthesise a band that plays a chord loop, with a solo on top if ``lead``. Return samples at ``RATE``."""
    tempo = generator.uniform(65, 160)  # beats a minute
    bars = int(seconds * tempo / (60 * _BEATS_PER_BAR)) + 1
    notes = _compose(bars, generator, lead)
    midi = _to_midi(notes, tempo, generator)
    return np.resize(_render(midi, soundfont), int(seconds * RATE))


def _compose(bars: int, generator: np.random.Generator, lead: bool) -> list[Note]:
    """Write the notes of chords, bass and drums, which keep one rhythm throughout, and of a solo, which does not."""
    tonic = generator.integers(43, 55)  # a MIDI pitch
    roots = generator.choice(_CHORD_ROOTS, _LOOP_BARS)
    chord_parts = []
    for channel in range(generator.integers(1, _CHORD_CHANNELS + 1)):
        rhythm = _random_rhythm(generator.random(), generator)
        chord_parts.append(_ChordPart(channel, rhythm, is_arpeggio=generator.random() < 0.35))
    has_bass = generator.random() < 0.85
    bass_rhythm = _random_rhythm(generator.random(), generator) if has_bass else []
    drum_hits = _random_drum_pattern(generator)

    def pitch_of(degree: int) -> int:
        return int(tonic + 12 * (degree // _OCTAVE) + MAJOR_SCALE[degree % _OCTAVE])

    notes = []
    solo_degree = 12
    for bar in range(bars):
        root = roots[bar % _LOOP_BARS]
        bar_start = _BEATS_PER_BAR * bar
        for part in chord_parts:
            base_degree = root + _OCTAVE if part.channel % 2 else root
            for position, (start, length) in enumerate(part.rhythm):
                tones = [_CHORD_TONES[position % len(_CHORD_TONES)]] if part.is_arpeggio else _CHORD_TONES
                notes += [Note(part.channel, bar_start + start, length, pitch_of(base_degree + tone)) for tone in tones]
        for start, length in bass_rhythm:
            notes.append(Note(_BASS_CHANNEL, bar_start + start, length, pitch_of(root - _OCTAVE)))
        for drum, start in drum_hits:
            notes.append(Note(_DRUM_CHANNEL, bar_start + start, 0.25, drum))
        if lead:
            for start, length in _random_rhythm(0.55, generator):
                solo_degree = int(np.clip(solo_degree + generator.integers(-2, 3), 7, 19))
                notes.append(Note(_LEAD_CHANNEL, bar_start + start, length, pitch_of(solo_degree)))
    return notes


def _random_rhythm(density: float, generator: np.random.Generator) -> Rhythm:
    """Draw a bar with a note on its first beat, and on each other half beat with the probability ``density``."""
    half_beats = np.flatnonzero(generator.random(2 * _BEATS_PER_BAR) < density)
    starts = np.unique([0, *half_beats]) / 2
    lengths = np.diff([*starts, _BEATS_PER_BAR])
    return list(zip(starts, lengths, strict=True))


def _random_drum_pattern(generator: np.random.Generator) -> list[tuple[int, float]]:
    """Draw the key and the start, in beats, of each drum hit of a bar. One band in five has no drums."""
    hits = [(_KICK, start) for start, _ in _random_rhythm(0.3, generator)]
    hits += [(generator.choice(_SNARES), beat) for beat in (1, 3)]
    cymbal_step = generator.choice([0.25, 0.5])
    hits += [(generator.choice(_CYMBALS), beat) for beat in np.arange(0, _BEATS_PER_BAR, cymbal_step)]
    return hits if generator.random() < 0.8 else []


def _to_midi(notes: list[Note], tempo: float, generator: np.random.Generator) -> mido.MidiFile:
    """Write the notes as MIDI, with a random instrument and loudness for each channel."""
    programs = dict(enumerate(generator.choice(_CHORD_PROGRAMS, _CHORD_CHANNELS)))
    programs[_BASS_CHANNEL] = generator.integers(*_BASS_PROGRAMS)
    programs[_LEAD_CHANNEL] = generator.choice(_LEAD_PROGRAMS)
    programs[_DRUM_CHANNEL] = generator.choice(_DRUM_KITS)
    track = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(tempo))])
    for channel, program in programs.items():
        track.append(mido.Message("program_change", channel=channel, program=int(program)))

    loudness = generator.integers(55, 105, _CHANNEL_COUNT)
    loudness[[_LEAD_CHANNEL, _DRUM_CHANNEL]] += 15
    events = []
    for note in notes:
        velocity = loudness[note.channel] + generator.integers(-15, 8)
        events.append((note.start, note.channel, note.pitch, velocity))
        end = note.start + _SOUNDING_SHARE * note.length
        events.append((end, note.channel, note.pitch, 0))  # a velocity of 0 ends a note

    previous_tick = 0
    for beat, channel, pitch, velocity in sorted(events):
        tick = round(beat * _TICKS_PER_BEAT)
        delay = tick - previous_tick
        track.append(mido.Message("note_on", channel=channel, note=int(pitch), velocity=int(velocity), time=delay))
        previous_tick = tick
    return mido.MidiFile(tracks=[track], ticks_per_beat=_TICKS_PER_BEAT)


def _render(midi: mido.MidiFile, soundfont: Path) -> np.ndarray:
    with tempfile.TemporaryDirectory() as folder:
        midi_file = Path(folder, "band.mid")
        wav_file = Path(folder, "band.wav")
        midi.save(midi_file)
        options = ["-niq", "-o", "synth.dynamic-sample-loading=1", "-r", str(RATE), "-F", str(wav_file)]
        subprocess.run(["fluidsynth", *options, soundfont, midi_file], check=True, capture_output=True)
        return decode(wav_file)
