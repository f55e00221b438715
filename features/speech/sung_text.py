"""Where a track's words come from: the user's table, a MIDI file's lyrics, or Whisper's transcript."""

import numpy as np

from coverfuse.features.arrays import Arrays, pack_text, unpack_text
from coverfuse.features.collection import Collection, Recording, Request
from coverfuse.features.midi import has_midi_ending, is_midi
from coverfuse.features.text.cleaning import clean_lyrics

_MIDI_LYRICS_VERSION = 1


def may_have_singing(collection: Collection) -> np.ndarray:
    """Return False for the tracks that the user marked as instrumental."""
    return np.array(collection.text("instrumental")) != "True"


def needs_hearing(collection: Collection, *supplied: str) -> np.ndarray:
    """Tell which tracks are recordings that may have singing, and have none of the ``supplied`` columns."""
    return _lacks_text(collection, supplied) & ~_named_as_midi(collection)


def midi_lyrics_requests(collection: Collection, *supplied: str) -> list[Request]:
    """Request the lyrics of the MIDI files that have none of the ``supplied`` columns."""
    rows = _lacks_text(collection, supplied) & _named_as_midi(collection)
    return [Request("midi-lyrics", _MIDI_LYRICS_VERSION, rows, _read_midi_lyrics, network=False)] if rows.any() else []


def lyrics_of(collection: Collection) -> list[str]:
    """Return each track's cleaned lyrics: transcribed, or else supplied, or else its MIDI file's. They may be empty."""
    sources = zip(
        may_have_singing(collection),
        collection.parts("transcript", "text"),
        collection.text("lyrics"),
        collection.parts("midi-lyrics", "text"),
        strict=True,
    )
    texts = []
    for may_be_sung, transcript, supplied, in_midi in sources:
        if not may_be_sung:
            texts.append("")
        elif transcript is not None:
            texts.append(unpack_text(transcript))
        else:
            texts.append(clean_lyrics(supplied or unpack_text(in_midi)))
    return texts


def _lacks_text(collection: Collection, supplied: tuple[str, ...]) -> np.ndarray:
    return collection.has("audio") & ~collection.has(*supplied) & may_have_singing(collection)


def _named_as_midi(collection: Collection) -> np.ndarray:
    return np.array(
        [has_midi_ending(audio) for audio in collection.tracks.get("audio", [None] * len(collection))], bool
    )


def _read_midi_lyrics(recording: Recording) -> Arrays:
    from coverfuse.features.midi.score import midi_lyrics

    path = recording.track["audio"]
    return {"text": pack_text(midi_lyrics(path) if is_midi(path) else "")}
