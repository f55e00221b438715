"""The one constant-Q spectrum of a recording or a MIDI file, from which both chroma and melody are made."""

import numpy as np

from coverfuse.features.collection import Recording
from coverfuse.features.cqt import spectrum_from_audio
from coverfuse.features.midi import is_midi


def spectrum_of(recording: Recording) -> np.ndarray:
    """The recording's magnitudes (frames, ``BINS``) at ``SPECTRUM_RATE``. They are computed once."""
    if "spectrum" not in recording.shared:
        if is_midi(recording.track["audio"]):
            from coverfuse.features.midi.rendering import midi_spectrum

            recording.shared["spectrum"] = midi_spectrum(recording.track["audio"])
        else:
            recording.shared["spectrum"] = spectrum_from_audio(recording.samples)
    return np.asarray(recording.shared["spectrum"])
