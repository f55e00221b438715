"""The spectra of a soundfont's notes, from which training draws its arrangements. It needs FluidSynth."""

import subprocess
import tempfile
from pathlib import Path

import mido
import numpy as np

from coverfuse.features.cqt import BINS, BINS_PER_SEMITONE, SPECTRUM_RATE, spectrum_from_audio
from coverfuse.features.decoding import RATE, decode
from coverfuse.features.midi.rendering import AGES
from coverfuse.features.midi.score import DRUMS

_SLOT = 12  # frames for a note and its release
_REST = 2  # frames before the note
_STEP = 2  # semitones between the notes that are played; those between are shifted copies


def sampled_timbres(soundfont: Path) -> np.ndarray:
    """The power (programs and drums, 128 pitches, ``AGES``, ``BINS``) of each note, frame by frame."""
    timbres = np.zeros((DRUMS + 1, 128, AGES, BINS), np.float32)
    pitches = np.arange(24, 108, _STEP)
    for program in range(DRUMS):
        power = _play(soundfont, program, pitches)
        timbres[program, pitches] = power
        timbres[program, pitches + 1, :, BINS_PER_SEMITONE:] = power[..., :-BINS_PER_SEMITONE]
    timbres[DRUMS, 27:88] = _play(soundfont, DRUMS, np.arange(27, 88))
    timbres /= np.median(timbres[:DRUMS, 60, 0].sum(-1))
    return timbres * (timbres > 1e-9)


def _play(soundfont: Path, program: int, pitches: np.ndarray) -> np.ndarray:
    """The power (pitches, ``AGES``, ``BINS``) of one program's notes."""
    channel = 9 if program == DRUMS else 0
    ticks = 100  # in a frame, which is one beat
    track = mido.MidiTrack([mido.MetaMessage("set_tempo", tempo=round(1e6 / SPECTRUM_RATE))])
    track.append(mido.Message("program_change", channel=channel, program=program % DRUMS))
    for pitch in pitches.tolist():
        track.append(mido.Message("note_on", channel=channel, note=pitch, velocity=96, time=_REST * ticks))
        track.append(mido.Message("note_off", channel=channel, note=pitch, time=(AGES + 1) * ticks))
        all_sound_off = {"channel": channel, "control": 120, "time": (_SLOT - _REST - AGES - 1) * ticks}
        track.append(mido.Message("control_change", **all_sound_off))
    with tempfile.TemporaryDirectory() as folder:
        score = Path(folder, "notes.mid")
        sound = Path(folder, "notes.wav")
        mido.MidiFile(tracks=[track], ticks_per_beat=ticks).save(score)
        options = ["-niq", "-R0", "-C0", "-o", "synth.dynamic-sample-loading=1", "-r", str(RATE), "-F"]
        subprocess.run(["fluidsynth", *options, sound, soundfont, score], check=True, capture_output=True)
        spectrum = spectrum_from_audio(decode(sound))
    slots = spectrum[: len(pitches) * _SLOT].reshape(len(pitches), _SLOT, BINS)
    return slots[:, _REST : _REST + AGES] ** 2
