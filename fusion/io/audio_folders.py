"""Audio files as a tracks table: a folder of them, a list, a playlist, or an album with its cue sheet."""

import os
import warnings
from collections import Counter, defaultdict
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import pandas as pd

from coverfuse.errors import InputError, SkippedFileWarning
from coverfuse.features.metadata.file_names import as_printable, title_of_file
from coverfuse.features.metadata.tags import choose_title, clean_tag
from coverfuse.io.cue_sheets import CueTrack, parse_cue_sheet, read_cue_sheet
from coverfuse.io.folders import files_below
from coverfuse.io.media_files import CUE_ENDING, is_audio_file, report_passed_over
from coverfuse.io.playlists import PLAYLIST_ENDINGS, Entry, read_playlist


@dataclass(frozen=True)
class _AudioFile:
    """A file, and what is known of it.

    Attributes:
        tags: Its own tags, under lower-case names.
        cue_tracks: The tracks that a cue sheet finds in it. Without any, it is one track.
        is_of_album: Whether that sheet has several tracks, in this file or in others.
        listing: What a playlist says of it.
    """

    path: Path
    tags: dict[str, str]
    cue_tracks: list[CueTrack] = field(default_factory=list)
    is_of_album: bool = False
    listing: Entry | None = None


def read_audio_folder(folder: Path) -> pd.DataFrame:
    """Make a row for each track in a folder. One level of subfolders are works; a deeper tree is a library."""
    folder = folder.absolute()
    audio_files = _files_in(folder)
    if not audio_files:
        raise InputError(f"{folder}: no audio or video files (.flac, .mp3, .mp4 and so on) and no known data set")
    return _tracks_table(audio_files, folder, has_works=_is_sorted_into_works(audio_files, folder))


def read_audio_files(paths: list[Path]) -> pd.DataFrame:
    """Make a row for each audio file, and for each track of a cue sheet or a playlist. There are no works."""
    audio_files: dict[Path, _AudioFile] = {}
    for path in paths:
        for file in _files_named_by(path.absolute()):
            if file.path not in audio_files or file.cue_tracks:
                audio_files[file.path] = file
    if not audio_files:
        raise InputError(f"{paths[0]}: it names no audio file")
    try:
        folder = Path(os.path.commonpath([path.parent for path in audio_files]))
    except ValueError:  # they are on several of Windows' drives
        folder = None
    return _tracks_table(list(audio_files.values()), folder, has_works=False)


def _tagged(path: Path) -> _AudioFile:
    from coverfuse.features.containers import read_tags

    return _AudioFile(path, read_tags(path))


def _files_named_by(path: Path) -> list[_AudioFile]:
    """Return the files of a cue sheet or a playlist, or else the file itself."""
    if path.suffix.lower() == CUE_ENDING:
        return _files_of_sheet(path)
    if path.suffix.lower() not in PLAYLIST_ENDINGS:
        return [_tagged(path)]
    audio_files = []
    for entry in read_playlist(path):
        listed = Path(entry.location)
        if os.path.isdir(listed):  # noqa: PTH112 (the name may be too long)
            audio_files += _files_in(listed)
        else:
            audio_files += [replace(file, listing=entry) for file in _files_named_by(listed)]
    return audio_files


def _files_of_sheet(sheet: Path) -> list[_AudioFile]:
    tracks = read_cue_sheet(sheet)
    tracks_by_file = defaultdict(list)
    for track in tracks:
        tracks_by_file[Path(track.file)].append(track)
    return [
        replace(_tagged(path), cue_tracks=cue_tracks, is_of_album=len(tracks) > 1)
        for path, cue_tracks in tracks_by_file.items()
    ]


def _files_in(folder: Path) -> list[_AudioFile]:
    """Return a folder's audio files, each with the tracks that a cue sheet beside it, or in its tags, gives it."""
    paths = files_below(folder)
    report_passed_over(paths, folder)
    described: dict[Path, _AudioFile] = {}
    for sheet in (path for path in paths if path.suffix.lower() == CUE_ENDING):
        try:
            sheet_files = _files_of_sheet(sheet)
        except InputError as error:
            warnings.warn(f"skipped {error}", SkippedFileWarning, stacklevel=2)
            continue
        for file in sheet_files:  # rippers leave several sheets of one album
            path = Path(os.path.normpath(file.path))
            described[path] = max(described.get(path, file), file, key=_detail)
    audio_files = []
    for path in filter(is_audio_file, paths):
        with_sheet = described.get(Path(os.path.normpath(path)))
        audio_files.append(replace(with_sheet, path=path) if with_sheet else _with_embedded_sheet(_tagged(path)))
    return audio_files


def _detail(file: _AudioFile) -> tuple[int, int]:
    """Count the tracks that a sheet finds in a file, and those of them that have a usable title."""
    return len(file.cue_tracks), sum(bool(clean_tag(track.title)) for track in file.cue_tracks)


def _with_embedded_sheet(file: _AudioFile) -> _AudioFile:
    """Add the tracks of the sheet in the file's CUESHEET tag, if it has one that is about this file alone."""
    if not file.tags.get("cuesheet"):
        return file
    try:
        tracks = parse_cue_sheet(file.tags["cuesheet"], f"the cue sheet in {file.path}")
    except InputError as error:
        warnings.warn(f"skipped {error}", SkippedFileWarning, stacklevel=2)
        return file
    if len({track.file for track in tracks}) > 1:
        return file
    return replace(file, cue_tracks=tracks, is_of_album=len(tracks) > 1)


def _is_sorted_into_works(audio_files: list[_AudioFile], folder: Path) -> bool:
    """Return whether more files lie one subfolder down than lie deeper, as in Artist/Album/song, or are albums."""
    in_works = 0
    in_library = 0
    for file in audio_files:
        depth = len(file.path.relative_to(folder).parts) - 1
        if depth == 1 and not file.is_of_album:
            in_works += 1
        elif depth:
            in_library += 1
    return in_works > in_library


def _tracks_table(audio_files: list[_AudioFile], folder: Path | None, *, has_works: bool) -> pd.DataFrame:
    """Make the table. Ids are paths within ``folder``, without their ending unless two files would then share one."""
    places = [Path(as_printable(str(file.path.relative_to(folder) if folder else file.path))) for file in audio_files]
    stems = Counter(place.parent / place.stem for place in places)
    rows = []
    for file, place in zip(audio_files, places, strict=True):
        stem = place.parent / place.stem
        file_id = (stem if stems[stem] == 1 else place).as_posix()
        if len(file.cue_tracks) > 1:
            rows += _album_rows(file, file_id)
            continue
        work = place.parts[0] if has_works and len(place.parts) > 1 and not file.is_of_album else None
        # Whoever sorted files into works named them knowing the answer.
        file_title = None if has_works else title_of_file(file.path)
        rows.append({"id": file_id, "work": work} | _song_cells(file, file_title))
    return pd.DataFrame(rows, dtype=object).dropna(axis=1, how="all")


def _album_rows(file: _AudioFile, file_id: str) -> list[dict[str, Any]]:
    """Make a row for each track of an album. The file's own name and title are the album's, and so no track's."""
    numbers = [track.number for track in file.cue_tracks]
    if len(set(numbers)) < len(numbers):
        numbers = list(range(1, len(numbers) + 1))
    return [
        {
            "id": f"{file_id}#{number:02}",
            "audio": str(file.path),
            "title": clean_tag(track.title),
            "artist": clean_tag(track.performer) or clean_tag(file.tags.get("artist")),
            "audio_start": track.start,
            "audio_end": track.end,
        }
        for number, track in zip(numbers, file.cue_tracks, strict=True)
    ]


def _song_cells(file: _AudioFile, file_title: str | None) -> dict[str, Any]:
    """Return the cells of a file that is one track. Its tags come first, then a sheet or playlist, then its name."""
    titles = [file.tags.get("title")]
    artists = [file.tags.get("artist")]
    cells: dict[str, Any] = {}
    for track in file.cue_tracks:
        titles.append(track.title)
        artists.append(track.performer)
        cells = {"audio_start": track.start or None, "audio_end": track.end}
    if file.listing:
        is_file_name = file.listing.title in (file.path.name, file.path.stem)
        titles.append(None if is_file_name else file.listing.title)
        artists.append(file.listing.artist)
    title = file_title
    for tag in reversed(titles):
        title = choose_title(tag, title)
    artist = next(filter(None, map(clean_tag, artists)), None)
    return {"audio": str(file.path), "title": title, "artist": artist} | cells
