"""Random band music from FluidSynth, as backing for synthetic singing and as instrumental examples."""

import subprocess
import tempfile
from pathlib import Path

import mido
import numpy as np

from coverfuse.features.decoding import RATE, decode

SCALE = np.array([0, 2, 4, 5, 7, 9, 11])
# General MIDI programs. Leads include the instruments that are most like a voice.
_CHORDS = [0, 1, 2, 4, 5, 16, 17, 18, 19, 21, 24, 25, 25, 26, 27, 27, 28, 29, 30, 30, 46, 48, 49, 50, 61, 89, 104]
_LEADS = [0, 11, 21, 22, 24, 26, 29, 30, 40, 41, 42, 56, 57, 59, 64, 65, 66, 68, 71, 73, 75, 80, 81, 105, 110, 111]
_DRUMS = 9
Note = tuple[int, float, float, int]  # channel, start and length in beats, pitch


def play(seconds: float, soundfont: Path, generator: np.random.Generator, *, lead: bool) -> np.ndarray:
    """A band playing a chord loop, with a solo on top if ``lead``."""
    tempo = generator.uniform(65, 160)
    notes = _compose(int(seconds * tempo / 240) + 1, generator, lead)
    programs = [*generator.choice(_CHORDS, 3), generator.integers(32, 40), generator.choice(_LEADS)]
    track = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=mido.bpm2tempo(tempo))])
    for channel, program in [*enumerate(programs), (_DRUMS, generator.choice([0, 8, 16, 24, 25, 32, 40]))]:
        track.append(mido.Message("program_change", channel=channel, program=int(program)))
    loudness = generator.integers(55, 105, 16) + 15 * np.isin(np.arange(16), [4, _DRUMS])
    events = [
        (start, channel, pitch, loudness[channel] + generator.integers(-15, 8)) for channel, start, _, pitch in notes
    ]
    events += [(start + 0.95 * length, channel, pitch, 0) for channel, start, length, pitch in notes]
    now = 0
    for beat, channel, pitch, velocity in sorted(events):
        wait, now = round(beat * 480) - now, round(beat * 480)
        track.append(mido.Message("note_on", channel=channel, note=int(pitch), velocity=int(velocity), time=wait))
    with tempfile.TemporaryDirectory() as folder:
        score, sound = Path(folder, "band.mid"), Path(folder, "band.wav")
        mido.MidiFile(tracks=[track], ticks_per_beat=480).save(score)
        options = ["-niq", "-o", "synth.dynamic-sample-loading=1", "-r", str(RATE), "-F"]
        subprocess.run(["fluidsynth", *options, sound, soundfont, score], check=True, capture_output=True)
        return np.resize(decode(sound), int(seconds * RATE))


def _compose(bars: int, generator: np.random.Generator, lead: bool) -> list[Note]:
    key, loop = generator.integers(43, 55), generator.choice([0, 0, 1, 2, 3, 3, 4, 4, 5, 5], 4)

    def pitch(degree: int) -> int:
        return int(key + 12 * (degree // 7) + SCALE[degree % 7])

    def rhythm(density: float) -> list[tuple[float, float]]:
        starts = np.unique([0, *np.flatnonzero(generator.random(8) < density)]) / 2
        return list(zip(starts, np.diff([*starts, 4]), strict=True))

    parts = [
        (channel, rhythm(generator.random()), generator.random() < 0.35) for channel in range(generator.integers(1, 4))
    ]
    bass = rhythm(generator.random()) if generator.random() < 0.85 else []
    kit = [(36, start) for start, _ in rhythm(0.3)] + [(generator.choice([38, 39, 40]), beat) for beat in (1, 3)]
    kit += [
        (generator.choice([42, 42, 46, 51, 54, 70]), beat) for beat in np.arange(0, 4, generator.choice([0.25, 0.5]))
    ]
    kit = kit if generator.random() < 0.8 else []
    notes: list[Note] = []
    solo = 12
    for bar in range(bars):
        root, at = loop[bar % 4], 4 * bar
        for channel, pattern, broken in parts:
            for number, (start, length) in enumerate(pattern):
                steps = [(0, 2, 4, 7)[number % 4]] if broken else [0, 2, 4, 7]
                notes += [(channel, at + start, length, pitch(root + step + 7 * (channel % 2))) for step in steps]
        notes += [(3, at + start, length, pitch(root - 7)) for start, length in bass]
        notes += [(_DRUMS, at + start, 0.25, drum) for drum, start in kit]
        for start, length in rhythm(0.55) if lead else []:
            solo = int(np.clip(solo + generator.integers(-2, 3), 7, 19))
            notes.append((4, at + start, length, pitch(solo)))
    return notes
