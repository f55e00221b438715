"""MIDI files as tracks: their notes and lyrics, their likely lead, and what they would sound like."""

from pathlib import Path

MIDI_ENDINGS = (".mid", ".midi", ".kar")


def has_midi_ending(source: object) -> bool:
    return isinstance(source, str | Path) and str(source).lower().endswith(MIDI_ENDINGS)


def is_midi(source: object) -> bool:
    """Tell whether this is the path of a file that starts as MIDI does, whatever it is called."""
    if not isinstance(source, str | Path):
        return False
    try:
        with Path(source).open("rb") as file:
            start = file.read(12)
    except OSError:  # decoding it as audio will report the cause
        return False
    return start.startswith(b"MThd") or (start.startswith(b"RIFF") and start.endswith(b"RMID"))
