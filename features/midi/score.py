"""A MIDI file's notes, the names of its parts, and its lyrics."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from coverfuse.errors import UnreadableFileError
from coverfuse.features.alignment import kernel
from coverfuse.features.midi import events as midi
from coverfuse.features.sampling import LONGEST_HOURS

DRUMS = 128  # stands for the drum kit, after General MIDI's 128 programs
# Times are in seconds, and ``level`` is an amplitude of up to 1. A part is one channel of one track.
NOTE = np.dtype([("start", "f4"), ("end", "f4"), ("level", "f4"), ("part", "i4"), ("pitch", "i2"), ("program", "i2")])
CHANNELS = 16
_DRUM_CHANNEL, _VOLUME = 9, 7
_LONGEST_NOTE = 12.0  # seconds; a note that is never released ends then
_FEWEST_SYLLABLES = 16  # fewer events are credits or remarks


@dataclass(frozen=True)
class Score:
    """What we use of a MIDI file.

    Attributes:
        notes: An array of ``NOTE``, in order of their start.
        track_names: By the number of the track, which is a part's number divided by ``CHANNELS``.
        syllables: The lyrics as the file has them, in no stated encoding.
        syllable_times: When each is sung, in seconds.
    """

    notes: np.ndarray
    track_names: dict[int, bytes]
    syllables: list[bytes]
    syllable_times: np.ndarray


def read_score(path: str | Path) -> Score:
    """Read a MIDI file. One that is broken, empty or too long raises ``UnreadableFileError``."""
    events, data = midi.read_events(path)
    notes = _notes_of(events)
    if not len(notes):
        raise UnreadableFileError(f"{path}: there are no notes in the MIDI file")
    if notes["end"].max() > LONGEST_HOURS * 3600:
        raise UnreadableFileError(f"{path}: longer than the limit of {LONGEST_HOURS} hours; split it")
    names = {int(event["track"]): midi.content_of(event, data) for event in midi.meta_events(events, midi.TRACK_NAME)}
    sung = _sung_events(events, data)
    return Score(notes, names, [midi.content_of(event, data) for event in sung], sung["time"])


def midi_lyrics(path: str | Path) -> str:
    """A MIDI file's lyrics as lines of text; empty if it has none. MIDI states no encoding, so UTF-8 is assumed."""
    # Karaoke files start a line with a slash or a backslash.
    joined = b"".join(re.sub(rb"^[/\\]", b"\n", syllable) for syllable in read_score(path).syllables)
    lines = joined.replace(b"\0", b"").decode(errors="ignore").splitlines()
    return "\n".join(line.strip() for line in lines if line.strip())


def _sung_events(events: np.ndarray, data: bytes) -> np.ndarray:
    """Select the events that hold the lyrics: those of one track, since files often have them twice."""
    candidates = [midi.meta_events(events, midi.LYRIC)]
    texts = midi.meta_events(events, midi.TEXT)
    is_tag = np.array([midi.content_of(event, data).startswith(b"@") for event in texts], bool)
    if is_tag.any():  # a .kar file has such tags as its title, and its syllables are text events
        candidates.insert(0, texts[~is_tag])
    for sung in candidates:
        counts = np.bincount(sung["track"], minlength=1)
        if counts.max() >= _FEWEST_SYLLABLES:
            return sung[sung["track"] == counts.argmax()]
    return events[:0]


def _notes_of(events: np.ndarray) -> np.ndarray:
    is_onset = (events["status"] & 0xF0 == midi.NOTE_ON) & (events["value"] > 0)
    notes = np.zeros(np.count_nonzero(is_onset), NOTE)
    _pair_notes(events, notes)
    return notes


@kernel
def _pair_notes(events: np.ndarray, notes: np.ndarray) -> None:
    """Fill in a note for each onset. It ends at its release, or when its part strikes that key again."""
    programs = np.zeros(CHANNELS, np.int16)
    volumes = np.full(CHANNELS, 100)
    sounding = {-1: -1}  # from a part and a key to the number of its note
    count = 0
    for event in events:
        kind = event["status"] & 0xF0
        channel = event["status"] & 0x0F
        if kind == midi.PROGRAM:
            programs[channel] = event["number"]
        elif kind == midi.CONTROL and event["number"] == _VOLUME:
            volumes[channel] = event["value"]
        elif kind in (midi.NOTE_ON, midi.NOTE_OFF):
            part = event["track"] * CHANNELS + channel
            key = part * 128 + event["number"]
            is_onset = kind == midi.NOTE_ON and event["value"] > 0
            # Some files release a repeated note just after they strike it again.
            if key in sounding and (is_onset or notes[sounding[key]]["start"] < np.float32(event["time"])):
                released = notes[sounding[key]]
                sounding.pop(key)
                released["end"] = min(released["end"], event["time"])
            if is_onset:
                note = notes[count]
                note["start"] = event["time"]
                note["end"] = event["time"] + _LONGEST_NOTE
                # Karaoke files mute the tune, so no part is quite silent.
                note["level"] = event["value"] * max(volumes[channel], 20) / 127**2
                note["part"] = part
                note["pitch"] = event["number"]
                note["program"] = DRUMS if channel == _DRUM_CHANNEL else programs[channel]
                sounding[key] = count
                count += 1
