"""Synthetic tunes, as MIDI files and as hums."""

import mido
import numpy as np
import pandas as pd

from coverfuse.features.decoding import RATE

SCALE = np.array([0, 2, 4, 5, 7, 9, 11, 12, 14, 16])
TICKS = 240  # in a beat


def make_tune(seed, count=70):
    """Rows of a start and a length in beats, and a pitch."""
    generator = np.random.default_rng(seed)
    degrees = np.abs((np.cumsum(generator.choice([-3, -2, -1, -1, 1, 1, 2, 3], count)) + 13) % 18 - 9)
    lengths = generator.choice([0.5, 0.5, 1, 1, 1.5], count)
    return np.column_stack([np.cumsum(lengths) - lengths, lengths, 60 + SCALE[degrees]])


def make_chords(seed, beats=64):
    roots = np.random.default_rng(seed).choice([0, 3, 4, 5], beats // 2)
    return np.array(
        [(2 * bar, 2, 48 + SCALE[(root + step) % 7]) for bar, root in enumerate(roots) for step in (0, 2, 4)]
    )


def track_of(events):
    """From pairs of a beat and a message."""
    events = sorted(events, key=lambda event: event[0])
    waits = np.diff([0] + [round(beat * TICKS) for beat, _ in events])
    return mido.MidiTrack(message.copy(time=int(wait)) for wait, (_, message) in zip(waits, events, strict=True))


def write_midi(path, parts, *, key=0, tempo=110, extra=()):
    tracks = [track_of([(0, mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(tempo))), *extra])]
    for channel, notes in enumerate(parts):
        events = []
        for start, length, pitch in notes:
            onset = mido.Message("note_on", channel=channel, note=int(pitch + key), velocity=90)
            events += [(start, onset), (start + 0.95 * length, onset.copy(velocity=0))]
        tracks.append(track_of(events))
    mido.MidiFile(tracks=tracks, ticks_per_beat=TICKS, charset="utf-8").save(path)
    return path


def hum(tune, *, semitones, tempo, harmonics=8, seconds=9):
    """A lone voice that glides, wavers and misses each note a little, with some noise."""
    generator = np.random.default_rng(0)
    times = np.arange(seconds * RATE) / RATE
    notes = tune[:, 0].searchsorted(times * tempo / 60, "right") - 1
    pitches = pd.Series((tune[:, 2] + generator.normal(semitones, 0.2, len(tune)))[notes]).ewm(halflife=300).mean()
    phases = 2 * np.pi * np.cumsum(440 * 2 ** ((pitches.to_numpy() + 0.2 * np.sin(35 * times) - 69) / 12)) / RATE
    voice = sum(np.sin(number * phases) / number**1.5 for number in range(1, harmonics + 1))
    return (0.2 * voice + generator.normal(0, 0.01, len(times))).astype(np.float32)
