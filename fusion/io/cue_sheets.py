"""Cue sheets, which tell where each track of an album starts in its audio file."""

import itertools
import os
import re
from dataclasses import dataclass, replace
from pathlib import Path, PureWindowsPath

from coverfuse.errors import InputError, UnreadableFileError
from coverfuse.features.spans import FileSpan
from coverfuse.io.folders import composed, find_file
from coverfuse.io.media_files import AUDIO_ENDINGS
from coverfuse.io.text import read_text

_LARGEST_FILE = 1 << 20  # bytes
_FRAMES_A_SECOND = 75  # as on a CD
_TRACK = re.compile(r"(\d{1,6})\s+(\S+)")
_INDEX = re.compile(r"(\d{1,6})\s+(\d{1,6}):(\d\d?):(\d\d?)")
_FILE_TYPE = re.compile(r"\s(?:WAVE|MP3|AIFF|BINARY|MOTOROLA|FLAC|APE|MP4|M4A|AAC|OGG)$", re.IGNORECASE)


@dataclass
class CueTrack:
    """A track of a cue sheet. Times are seconds into its file; the file's last track has no ``end``."""

    number: int
    is_audio: bool
    title: str | None = None
    performer: str | None = None
    file: str = ""
    start: float | None = None
    end: float | None = None


def read_cue_sheet(path: Path) -> list[CueTrack]:
    """Read a sheet's audio tracks, each with the path of its file.

    Older rippers write in the system's code page, which nothing in the sheet names. Its times can still be read,
    and letters that are not UTF-8 become U+FFFD.
    """
    tracks = parse_cue_sheet(read_text(path, errors="replace", largest=_LARGEST_FILE), str(path))
    last_starts = {track.file: track.start or 0 for track in tracks}
    files = {name: _find_audio(name, path, start, len(last_starts) == 1) for name, start in last_starts.items()}
    return [replace(track, file=str(files[track.file])) for track in tracks]


def parse_cue_sheet(text: str, source: str) -> list[CueTrack]:
    """Parse a sheet's audio tracks. Each runs from its INDEX 01 to the next one's, and so ends with the gap."""
    album = CueTrack(0, is_audio=False)  # takes the title and the performer that come before the first track
    tracks: list[CueTrack] = []
    file = ""
    for line_number, line in enumerate(text.splitlines(), 1):
        command, _, value = line.replace("\t", " ").strip().partition(" ")
        command = command.upper()
        value = value.strip()
        track = tracks[-1] if tracks else album
        if command == "FILE":
            file = value[1:].rpartition('"')[0] if value.startswith('"') else _FILE_TYPE.sub("", value).strip()
        elif command == "TITLE":
            track.title = _unquoted(value)
        elif command == "PERFORMER":
            track.performer = _unquoted(value)
        elif command == "TRACK":
            number, kind = _fields(_TRACK, value, f"{source}, line {line_number}", "TRACK 01 AUDIO")
            tracks.append(CueTrack(int(number), kind.upper() == "AUDIO", performer=album.performer))
        elif command == "INDEX":
            fields = _fields(_INDEX, value, f"{source}, line {line_number}", "INDEX 01 minutes:seconds:frames")
            index, minutes, seconds, frames = map(int, fields)
            if index == 1 and track.start is not None:
                raise InputError(f"{source}, line {line_number}: track {track.number} has a second INDEX 01")
            if index == 1:
                track.file = file  # its gap, at INDEX 00, may lie in the file before
                track.start = 60 * minutes + seconds + frames / _FRAMES_A_SECOND
    _set_ends(tracks, source)
    audio_tracks = [track for track in tracks if track.is_audio]
    if not audio_tracks:
        raise InputError(f"{source}: the cue sheet has no audio track")
    return audio_tracks


def _fields(pattern: re.Pattern[str], value: str, place: str, form: str) -> tuple[str, ...]:
    match = pattern.fullmatch(value)
    if not match:
        raise InputError(f"{place}: {value[:60]!r} is not of the form {form}")
    return match.groups()


def _unquoted(value: str) -> str:
    return value[1:-1] if value.startswith('"') and value.endswith('"') else value


def _set_ends(tracks: list[CueTrack], source: str) -> None:
    """End each track where the next one of its file starts."""
    for track in tracks:
        if track.start is None:
            raise InputError(f"{source}: track {track.number} has no INDEX 01, which tells where it starts")
    for track, following in itertools.pairwise(tracks):
        if track.file == following.file:
            if (following.start or 0) <= (track.start or 0):
                raise InputError(f"{source}: track {following.number} does not start after track {track.number}")
            track.end = following.start


def _find_audio(name: str, sheet: Path, last_start: float, is_only_file: bool) -> Path:
    """Find the file that a sheet's FILE line means, whose last track starts at ``last_start`` seconds.

    The sheet is written when a disc is ripped, and the file is then often compressed, moved or renamed. So the
    name's folder, ending and letter case may be off, and a sheet's only file may have the sheet's name instead.
    Such a file must be long enough: once an album is split, only its title song has its name.
    """
    written = PureWindowsPath(name)  # which takes either slash
    if not written.anchor:
        path = find_file(name, sheet.parent, any_case=True)
        if os.path.isfile(path) and path.suffix.lower() in AUDIO_ENDINGS:  # noqa: PTH113 (the name may be too long)
            return path
    neighbours = [file for file in sheet.parent.iterdir() if file.suffix.lower() in AUDIO_ENDINGS and file.is_file()]
    neighbours.sort(key=lambda file: (AUDIO_ENDINGS.index(file.suffix.lower()), file.name))
    spellings = [written.name, written.stem]
    if is_only_file:
        has_two_endings = Path(sheet.stem).suffix.lower() in AUDIO_ENDINGS  # as in "album.wav.cue"
        spellings += [sheet.stem, Path(sheet.stem).stem] if has_two_endings else [sheet.stem]
    candidates = [
        file
        for spelling in map(_caseless, spellings)
        for file in neighbours
        if spelling in (_caseless(file.name), _caseless(file.stem))
    ]
    is_garbled = "\ufffd" in name
    if is_garbled and is_only_file and len(neighbours) == 1:
        candidates += neighbours
    for file in candidates:
        if not last_start or _has_audio_at(file, last_start):
            return file
    if candidates:
        raise InputError(f"{sheet}: its FILE {name!r} is not there, and {candidates[0].name} is too short to be it")
    if is_garbled:
        raise InputError(f"{sheet}: not UTF-8 text, so its FILE {name!r} is not found; save it with the UTF-8 encoding")
    raise InputError(f"{sheet}: its FILE {name!r} is not there")


def _has_audio_at(file: Path, seconds: float) -> bool:
    from coverfuse.features.decoding import decode

    try:
        decode(FileSpan(file, seconds, seconds + 1))
    except UnreadableFileError:
        return False
    return True


def _caseless(name: str) -> str:
    return composed(name).casefold()
