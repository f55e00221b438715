"""The events of a Standard MIDI File.

The bytes are scanned in Numba, since a parser in pure Python takes longer over a file than all else that we do with it.
"""

from pathlib import Path

import numpy as np

from coverfuse.errors import UnreadableFileError
from coverfuse.features.alignment import kernel

LARGEST_MEGABYTES = 16
META, NOTE_OFF, NOTE_ON, CONTROL, PROGRAM = 0xFF, 0x80, 0x90, 0xB0, 0xC0
TEXT, TRACK_NAME, LYRIC, _END_OF_TRACK, _TEMPO = 0x01, 0x03, 0x05, 0x2F, 0x51
# A channel event has its two data bytes in ``number`` and ``value``. A meta event has its type in ``number``, and its
# content in the ``value`` bytes of the file that start at ``offset``.
EVENT = np.dtype(
    [("time", "f8"), ("track", "i4"), ("status", "i4"), ("number", "i4"), ("value", "i4"), ("offset", "i4")]
)
_HEADER_BYTES, _RIFF_BYTES = 14, 20
_DEFAULT_BEAT = 500_000  # microseconds


def read_events(path: str | Path) -> tuple[np.ndarray, bytes]:
    """Read a file's events, in order of their time in seconds, and the bytes that their offsets refer to."""
    data = _read_bytes(path)
    track_count = int.from_bytes(data[10:12])
    position = 8 + int.from_bytes(data[4:8])
    tracks: list[np.ndarray] = []
    while len(tracks) < track_count:
        start = position + 8
        end = start + int.from_bytes(data[position + 4 : start])
        if end > len(data):
            raise UnreadableFileError(f"{path}: the MIDI file is cut short in track {len(tracks) + 1} of {track_count}")
        if data[position : position + 4] == b"MTrk":  # the standard says to skip other chunks
            events = np.zeros((end - start) // 2, EVENT)
            count = _scan_track(np.frombuffer(data, np.uint8), start, end, events)
            if count < 0:
                raise UnreadableFileError(f"{path}: track {len(tracks) + 1} of the MIDI file is damaged")
            events["track"][:count] = len(tracks)
            tracks.append(events[:count])
        position = end
    events = np.concatenate([np.zeros(0, EVENT), *tracks])
    events = events.take(np.argsort(events["time"], kind="stable"))
    events["time"] = _seconds(events, data, path)
    return events, data


def content_of(event: np.void, data: bytes) -> bytes:
    """The bytes of a meta event."""
    return data[event["offset"] : event["offset"] + event["value"]]


def meta_events(events: np.ndarray, kind: int) -> np.ndarray:
    """Select the meta events of one type."""
    return events[(events["status"] == META) & (events["number"] == kind)]


def _read_bytes(path: str | Path) -> bytes:
    try:
        with Path(path).open("rb") as file:
            data = file.read((LARGEST_MEGABYTES << 20) + 1)
    except OSError as error:
        raise UnreadableFileError(f"{path}: cannot be read ({error.strerror})") from error
    if len(data) > LARGEST_MEGABYTES << 20:
        raise UnreadableFileError(f"{path}: larger than the limit of {LARGEST_MEGABYTES} MB for a MIDI file")
    if data.startswith(b"RIFF"):
        data = data[_RIFF_BYTES:]
    if not data.startswith(b"MThd") or len(data) < _HEADER_BYTES:
        raise UnreadableFileError(f"{path}: has no whole MIDI header")
    return data


def _seconds(events: np.ndarray, data: bytes, path: str | Path) -> np.ndarray:
    """Convert the events' times from ticks to seconds."""
    division = int.from_bytes(data[12:14])
    is_timecode = division >= 0x8000
    ticks_per_unit = (256 - data[12]) * data[13] if is_timecode else division
    if not ticks_per_unit:
        raise UnreadableFileError(f"{path}: the MIDI header gives no unit of time")
    if is_timecode:
        return events["time"] / ticks_per_unit
    changes = meta_events(events, _TEMPO)
    ticks = np.append(0, changes["time"])
    beats = [_DEFAULT_BEAT, *(int.from_bytes(content_of(change, data)[:3]) for change in changes)]
    tick_seconds = np.array(beats) / 1e6 / ticks_per_unit
    seconds = np.append(0, np.cumsum(np.diff(ticks) * tick_seconds[:-1]))
    last_change = ticks.searchsorted(events["time"], "right") - 1
    return seconds[last_change] + (events["time"] - ticks[last_change]) * tick_seconds[last_change]


@kernel
def _scan_track(data: np.ndarray, position: int, end: int, events: np.ndarray) -> int:
    """Fill in the events of one track, timed in ticks. Returns their number, or -1 if the track is damaged."""
    count = tick = running_status = 0
    while position < end:
        wait, position = _variable_length(data, position, end)
        if position >= end:
            return -1
        tick += wait
        status = running_status
        if data[position] >= 0x80:
            status = int(data[position])
            position += 1
        if not status or position >= end:
            return -1
        number = int(data[position])
        if status == META and number == _END_OF_TRACK:
            break
        if status >= 0xF0:  # a meta event or a system-exclusive one, which states its length
            length, position = _variable_length(data, position + (status == META), end)
            value = length
        else:
            running_status = status
            length = 1 if PROGRAM <= status < 0xE0 else 2
            number = min(number, 127)
            value = min(int(data[min(position + 1, end - 1)]), 127)
        if position + length > end:
            return -1
        event = events[count]
        event["time"] = tick
        event["status"] = status
        event["number"] = number
        event["value"] = value
        event["offset"] = position
        position += length
        count += 1
    return count


@kernel
def _variable_length(data: np.ndarray, position: int, end: int) -> tuple[int, int]:
    """Read a number of up to four 7-bit bytes. Returns it and the position after it, which is past ``end`` if bad."""
    number = 0
    for place in range(position, min(position + 4, end)):
        number = number << 7 | int(data[place]) & 0x7F
        if data[place] < 0x80:
            return number, place + 1
    return 0, end + 1
