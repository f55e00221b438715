"""Playlists of local files: M3U, PLS, XSPF, WPL and ASX. A URL in one is never fetched."""

import os
import re
import warnings
from pathlib import Path, PureWindowsPath
from typing import NamedTuple
from urllib.parse import unquote
from xml.etree import ElementTree

from coverfuse.errors import InputError, SkippedFileWarning, first_line, some
from coverfuse.io.folders import find_file
from coverfuse.io.text import read_text

PLAYLIST_ENDINGS = (".m3u", ".m3u8", ".pls", ".xspf", ".wpl", ".zpl", ".asx")
_LARGEST_FILE = 256 << 20  # bytes
_URL = re.compile(r"[a-z][a-z\d+.-]+://|spotify:", re.IGNORECASE)
_FILE_URL = re.compile(r"file:(?://(?:localhost)?(?=/|[a-z]:))?(?:/(?=[a-z]:))?", re.IGNORECASE)
_M3U_TITLE = re.compile(r'#EXTINF:(?:[^,"]|"[^"]*")*,(.*)', re.IGNORECASE)
_PLS_LINE = re.compile(r"^[ \t]*(file|title)(\d{1,9})[ \t]*=(.*)", re.IGNORECASE | re.MULTILINE)


class Entry(NamedTuple):
    """What a playlist says of one track."""

    location: str
    title: str | None = None
    artist: str | None = None


def read_playlist(path: Path) -> list[Entry]:
    """Read a playlist's entries, each with the path of its file, which need not exist.

    URLs, files on other machines and other playlists are named in a warning, and skipped.
    """
    local, skipped = [], []
    for entry in _parse(path):
        if "\ufffd" in entry.location:
            raise InputError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding")
        file = _local_file(entry.location, path)
        if file is None or file.suffix.lower() in PLAYLIST_ENDINGS or _is_special(file):
            skipped.append(entry.location)
        else:
            local.append(entry._replace(location=str(file)))
    cause = f"only local audio files are read from a playlist, and not {some(skipped)}"
    if not local:
        raise InputError(f"{path}: {cause if skipped else 'the playlist names no file'}")
    if skipped:
        warnings.warn(f"skipped part of {path}: {cause}", SkippedFileWarning, stacklevel=2)
    return local


def _is_special(file: Path) -> bool:
    """Return whether a path is a device or a pipe, which could be read for ever."""
    try:
        return file.exists() and not (file.is_file() or file.is_dir())
    except OSError:  # extraction will name the cause
        return False


def _parse(path: Path) -> list[Entry]:
    """Parse a playlist, whose format is told by its content. Letters that are not UTF-8 become U+FFFD."""
    text = read_text(path, errors="replace", largest=_LARGEST_FILE).strip()
    if "\0" in text:
        raise InputError(f"{path}: not a playlist in UTF-8 text")
    if "#EXT-X-TARGETDURATION" in text or "#EXT-X-STREAM-INF" in text:
        raise InputError(f"{path}: it lists the pieces of one HLS stream, and not tracks; save the stream as one file")
    if text.startswith("<"):
        try:
            return _xml_entries(ElementTree.fromstring(text))
        except ElementTree.ParseError as error:
            raise InputError(f"{path}: not well-formed XML ({first_line(error)})") from error
    lines = [line.strip() for line in re.split(r"[\r\n]+", text)]
    return _pls_entries("\n".join(lines)) if _PLS_LINE.search("\n".join(lines)) else _m3u_entries(lines)


def _m3u_entries(lines: list[str]) -> list[Entry]:
    entries = []
    title = None
    for line in lines:
        titled = _M3U_TITLE.match(line)
        if titled:
            title = titled[1]
        elif line and not line.startswith("#"):
            is_quoted = line.startswith('"') and line.endswith('"')  # as Windows copies a path
            entries.append(Entry(line[1:-1] if is_quoted else line, title))
            title = None
    return entries


def _pls_entries(text: str) -> list[Entry]:
    values = {(key.lower(), int(number)): value.strip() for key, number, value in _PLS_LINE.findall(text)}
    numbers = sorted(number for (key, number), value in values.items() if key == "file" and value)
    return [Entry(values["file", number], values.get(("title", number))) for number in numbers]


def _xml_entries(root: ElementTree.Element) -> list[Entry]:
    entries = []
    for element in root.iter():
        tag = element.tag.rpartition("}")[2].lower()
        attributes = {name.lower(): value for name, value in element.attrib.items()}
        if tag == "track":  # XSPF
            location = element.findtext("{*}location", "").strip()
            entries.append(Entry(location, element.findtext("{*}title"), element.findtext("{*}creator")))
        elif tag == "media":  # WPL and ZPL
            entries.append(Entry(attributes.get("src", "")))
        elif tag == "ref":  # ASX
            entries.append(Entry(attributes.get("href", "")))
    return [entry for entry in entries if entry.location]


def _local_file(location: str, playlist: Path) -> Path | None:
    """Return the path that an entry names; None if it is a URL, or lies on another machine than the playlist."""
    file_url = _FILE_URL.match(location)
    if file_url:
        spellings = [unquote(location[file_url.end() :])]
    elif _URL.match(location):
        return None
    else:
        spellings = [location, unquote(location)]  # some players escape a path as if it were a URL
    folder = playlist.absolute().parent
    files = []
    for name in spellings:
        is_shared = name.replace("\\", "/").startswith("//")  # Windows would connect to that machine
        if "\0" in name or (is_shared and PureWindowsPath(name).drive.lower() != folder.drive.lower()):
            return None
        start = folder.resolve() if name.startswith("..") else folder  # ".." leads out of a linked folder's target
        file = Path(os.path.normpath(find_file(name, start, any_case=True)))
        if os.path.lexists(file):
            return file
        files.append(file)
    return files[0]
