"""An index's folder. ``model.json`` names its files and their checksums, so replacing it changes all at once."""

import contextlib
import functools
import json
import re
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coverfuse.errors import InputError, first_line
from coverfuse.features.arrays import Arrays, digest, hash_file
from coverfuse.features.resources import Cache
from coverfuse.io.array_files import read_arrays, write_arrays
from coverfuse.io.atomic import writing_model
from coverfuse.io.segments import FILE_KINDS, DamagedTracksError, Segment, Segments
from coverfuse.io.tables import as_path
from coverfuse.models.folders import CARD, read_card, write_card

_OURS = re.compile(r"\.?[0-9a-f]{32}(\.\w+)?\.arrow")


@dataclass(frozen=True)
class IndexFiles:
    folder: Path
    card: dict[str, Any]
    statistics: Arrays
    search: Arrays  # the graphs and the pruned postings of a large index
    segments: Segments
    damaged: list[str]  # the files whose checksum is wrong

    def lost(self) -> np.ndarray:
        """The rows of the tracks that the damage took."""
        parts = zip(self.segments.parts, self.segments.starts, strict=False)
        rows = [start + part.lost() for part, start in parts if f"{part.name}.arrays.arrow" in self.damaged]
        return np.concatenate([np.zeros(0, int), *rows])

    def refuse_damage(self) -> None:
        if self.damaged:
            lost = self.lost()
            raise DamagedTracksError(
                self.folder, self.segments.ids[lost[self.segments.live[lost]]].tolist(), self.damaged
            )


def is_index(source: object) -> bool:
    folder = as_path(source)
    return folder is not None and (folder / CARD).exists() and any(map(_OURS.fullmatch, _names(folder)))


def read_index(folder: Path, store: Cache | None = None) -> IndexFiles:
    """The folder as it is now. It stays open for later calls, until it changes.

    The ``store`` remembers files' checksums until they are touched. Without one, only the tables are checked.
    """
    version = _version(folder)
    try:
        files = _read(folder.resolve(), store, version)
    except (OSError, ValueError, KeyError, TypeError) as error:
        if _version(folder)[0] == version[0]:
            raise error if isinstance(error, InputError) else damaged(folder, error) from error
        return read_index(folder, store)
    # A writer may have deleted files while we were opening them.
    return read_index(folder, store) if files.damaged and _version(folder)[0] != version[0] else files


def forget_indexes() -> None:
    _read.cache_clear()


def damaged(folder: Path, cause: Exception) -> InputError:
    return InputError(f"{folder}: the index is damaged ({first_line(cause)}); restore it, or build it in a new folder")


def _names(folder: Path) -> list[str]:
    return sorted(file.name for file in folder.glob("*.arrow"))


def _version(folder: Path) -> tuple[tuple[int, ...], ...]:
    stamps = []
    for name in (CARD, *_names(folder)):
        with contextlib.suppress(FileNotFoundError):
            status = (folder / name).stat()
            stamps.append((status.st_ino, status.st_size, status.st_ctime_ns))
    return tuple(stamps)


@functools.lru_cache(maxsize=4)
def _read(folder: Path, store: Cache | None, _: object) -> IndexFiles:
    card = read_card(folder, "index")
    sums = card.get("checksums", {})
    if sums and card["checksum"] != _card_checksum(card):
        raise ValueError(f"{CARD} is not the file that was saved")

    def is_whole(name: str) -> bool:
        with contextlib.suppress(FileNotFoundError):
            return name not in sums or (store.file_digest if store else hash_file)(folder / name) == sums[name]
        return False

    def arrays(kind: str) -> Arrays:
        name = card["basis"].get(kind) if card["format"] == 1 else card.get(kind)
        return read_arrays(folder / f"{name}.{kind}.arrow") if name and f"{name}.{kind}.arrow" not in wrong else {}

    wrong = [name for name in sums if (store or ".tracks." in name) and not is_whole(name)]
    parts = []
    for name in card["segments"]:
        is_spared = f"{name}.tracks.arrow" in wrong
        if is_spared and not is_whole(f"{name}.spare.arrow"):
            raise ValueError(f"both {name}.tracks.arrow and its spare are unreadable")
        parts.append(Segment.read(folder, name, "spare" if is_spared else "tracks"))
    segments = Segments(tuple(parts), frozenset(card["dead"]) if sums else None)
    return IndexFiles(folder, card, arrays("statistics"), arrays("search") if store else {}, segments, wrong)


def write_index(
    folder: Path,
    facts: dict[str, Any],
    statistics: Arrays,
    search: Arrays,
    segments: Segments,
    known: IndexFiles | None,
    store: Cache,
) -> None:
    """Make these the folder's index, and delete the files that it no longer names. ``known`` is what it held."""
    card: dict[str, Any] = {"segments": [segment.saved(folder).name for segment in segments.parts]}
    card["dead"] = sorted(segments.dead or ())
    names = [f"{name}.{kind}.arrow" for name in card["segments"] for kind in FILE_KINDS]
    for kind, arrays in {"statistics": statistics, "search": search}.items():
        is_same = known is not None and bool(arrays) and getattr(known, kind) is arrays
        facts[kind] = known.card[kind] if known and is_same else uuid.uuid4().hex
        names.append(f"{facts[kind]}.{kind}.arrow")
        if not is_same:
            write_arrays(folder / names[-1], arrays)
    sums = known.card.get("checksums", {}) if known else {}
    card = facts | card | {"checksums": {name: sums.get(name) or store.file_digest(folder / name) for name in names}}
    with writing_model(folder, "index") as staging:
        write_card(staging, "index", **card, checksum=_card_checksum(card))
    for file in folder.iterdir():
        if _OURS.fullmatch(file.name) and file.name not in names:
            with contextlib.suppress(PermissionError):  # Windows keeps a mapped file; a later save deletes it
                file.unlink()


def _card_checksum(card: dict[str, Any]) -> str:
    return digest(
        json.dumps({name: value for name, value in card.items() if name not in ("format", "kind", "checksum")})
    )
