"""The one constant-Q spectrum of a recording or a MIDI file, from which both chroma and melody are made."""

import math

import numpy as np

from coverfuse.errors import UnreadableFileError
from coverfuse.features.collection import Recording
from coverfuse.features.cqt import SPECTRUM_RATE, spectrum_from_audio
from coverfuse.features.midi import is_midi
from coverfuse.features.spans import FileSpan, audio_of


def spectrum_of(recording: Recording) -> np.ndarray:
    """Return the recording's magnitudes (frames, ``BINS``) at ``SPECTRUM_RATE``. They are computed once."""
    if "spectrum" not in recording.shared:
        is_score = is_midi(recording.track["audio"])
        recording.shared["spectrum"] = _from_midi(recording) if is_score else spectrum_from_audio(recording.samples)
    return np.asarray(recording.shared["spectrum"])


def frames_of_span(recording: Recording) -> slice:
    """Return the frames of the whole file's spectrum that belong to the track."""
    audio = audio_of(recording.track)
    if not isinstance(audio, FileSpan):
        return slice(0, None)
    return slice(
        round(audio.start * SPECTRUM_RATE), None if math.isinf(audio.end) else round(audio.end * SPECTRUM_RATE)
    )


def _from_midi(recording: Recording) -> np.ndarray:
    from coverfuse.features.midi.rendering import midi_spectrum

    path = recording.track["audio"]
    frames = frames_of_span(recording)
    spectrum = midi_spectrum(path)[frames]
    if not len(spectrum):
        raise UnreadableFileError(f"{path}: there is no music from {frames.start / SPECTRUM_RATE:.0f} s on")
    return spectrum
