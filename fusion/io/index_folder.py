"""An index's folder. ``model.json`` names its files, so replacing that one file changes it all at once."""

import contextlib
import functools
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from coverfuse.errors import InputError, first_line
from coverfuse.features.arrays import Arrays
from coverfuse.io.atomic import writing_model
from coverfuse.io.segments import Segment, Segments, read_arrays, write_arrays
from coverfuse.io.tables import as_path
from coverfuse.models.folders import CARD, read_card, write_card


@dataclass(frozen=True)
class IndexFiles:
    card: dict[str, Any]
    statistics: Arrays
    segments: Segments


def is_index(source: object) -> bool:
    folder = as_path(source)
    return folder is not None and (folder / CARD).exists() and any(folder.glob("*.tracks.arrow"))


def read_index(folder: Path) -> IndexFiles:
    """The folder as it is now. It stays open for later calls, until it changes."""
    status = (folder / CARD).stat()
    try:
        return _read(folder.resolve(), status.st_ino, status.st_mtime_ns)
    except InputError:
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        if (folder / CARD).stat().st_mtime_ns != status.st_mtime_ns:  # it grew while we were opening it
            return read_index(folder)
        raise damaged(folder, error) from error


def damaged(folder: Path, cause: Exception) -> InputError:
    return InputError(f"{folder}: the index is damaged ({first_line(cause)}); build it in a new folder")


@functools.lru_cache(maxsize=4)
def _read(folder: Path, *_version: int) -> IndexFiles:
    card = read_card(folder, "index")
    statistics = card["basis"]["statistics"] if card["format"] == 1 else card["statistics"]
    segments = Segments(tuple(Segment.read(folder, name) for name in card["segments"]))
    return IndexFiles(card, read_arrays(folder / f"{statistics}.statistics.arrow"), segments)


def write_index(folder: Path, facts: dict[str, Any], statistics: Arrays, segments: Segments) -> None:
    """Make these the folder's index, and delete the files that it no longer names."""
    names = [segment.saved(folder).name for segment in segments.parts]
    counted = uuid.uuid4().hex
    write_arrays(folder / f"{counted}.statistics.arrow", statistics)
    with writing_model(folder, "index") as staging:
        write_card(staging, "index", segments=names, statistics=counted, **facts)
    for file in folder.glob("*.arrow"):
        is_ours = len(file.name.removeprefix(".").split(".")[0]) == len(counted)
        if is_ours and file.name.split(".")[0] not in (*names, counted):
            with contextlib.suppress(PermissionError):  # Windows keeps a mapped file; a later save deletes it
                file.unlink()
