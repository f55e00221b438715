"""Reading an index's folder. Its card, ``model.json``, names its files and their checksums."""

import contextlib
import functools
import json
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from coverfuse.errors import InputError, first_line
from coverfuse.features.arrays import Arrays, digest, hash_file
from coverfuse.features.resources import Cache
from coverfuse.io.array_files import map_table, places_in, read_arrays
from coverfuse.io.segments import FILE_KINDS, DamagedTracksError, Segment, Segments
from coverfuse.io.tables import as_path
from coverfuse.migrations.index_files import upgrade_index_card, upgrade_segment_table
from coverfuse.models.folders import CARD, UnreadableCardError, read_card

SHARED_KINDS = ("statistics", "search")  # the files that belong to no one segment
_INDEX_FILE = re.compile(rf"[0-9a-f]{{32}}\.({'|'.join(FILE_KINDS + SHARED_KINDS)})\.arrow")
Card = dict[str, Any]
FileDigest = Callable[[Path], str]


@dataclass(frozen=True)
class IndexFiles:
    """An index's folder as it was at one moment, with its files mapped into memory."""

    folder: Path
    card: Card
    statistics: Arrays
    search: Arrays  # the graphs and the pruned postings of a large index
    segments: Segments
    damaged: list[str]  # the files whose checksum is wrong
    opened: dict[str, Any] = field(default_factory=dict)  # room for what readers make of the files, to use it again

    def lost(self) -> np.ndarray:
        """Return the live rows whose arrays the damage took."""
        lost = [np.zeros(0, int)]
        for part, start in zip(self.segments.parts, self.segments.starts, strict=False):
            if f"{part.name}.arrays.arrow" in self.damaged:
                lost.append(start + part.lost())
        rows = np.concatenate(lost)
        return rows[self.segments.live[rows]]

    def refuse_damage(self) -> None:
        if self.damaged:
            raise DamagedTracksError(self.folder, self.segments.ids[self.lost()].tolist(), self.damaged)


def is_index(source: object) -> bool:
    """Return whether a source is a folder with an index's files, even if its card is lost."""
    folder = as_path(source)
    return folder is not None and bool(index_file_names(folder))


def index_file_names(folder: Path) -> list[str]:
    """Return the names of the folder's files that are named as an index's are, whether or not its card has them."""
    return sorted(file.name for file in folder.glob("*.arrow") if _INDEX_FILE.fullmatch(file.name))


def read_index(folder: Path, store: Cache | None = None) -> IndexFiles:
    """Open the folder as it is now. It stays open for later calls, until it changes.

    The ``store`` remembers files' checksums until they are touched. Without one, only the tables are checked.
    """
    return _read_between_writes(folder, lambda: _read_cached(folder.resolve(), store, _version(folder)))


def verify_index(folder: Path, file_digest: FileDigest) -> IndexFiles:
    """Open the folder anew, and check every file by ``file_digest``."""
    forget_indexes()
    return _read_between_writes(folder, lambda: _read(folder.resolve(), file_digest))


def forget_indexes() -> None:
    """Let go of the folders that ``read_index`` keeps open."""
    _read_cached.cache_clear()


def read_index_card(folder: Path) -> Card:
    """Read and check an index's card, and return it in the current format."""
    try:
        card = read_card(folder, "index")
        if "checksums" in card and card["checksum"] != card_checksum(card):
            raise ValueError(f"{CARD} is not the file that was saved")
        return upgrade_index_card(card, folder)
    except UnreadableCardError as error:
        if isinstance(error.__cause__, PermissionError):
            raise error.__cause__ from None
        raise damaged(folder, f"{CARD} is {'unreadable' if (folder / CARD).exists() else 'missing'}") from error
    except (InputError, PermissionError):
        raise
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise damaged(folder, first_line(error)) from error


def files_named_by(card: Card) -> list[str]:
    """Return the names of the files that make up an index."""
    names = [f"{segment}.{kind}.arrow" for segment in card["segments"] for kind in FILE_KINDS]
    return names + [f"{card[kind]}.{kind}.arrow" for kind in SHARED_KINDS if card[kind]]


def card_checksum(card: Card) -> str:
    facts = {name: value for name, value in card.items() if name not in ("format", "kind", "checksum")}
    return digest(json.dumps(facts))


def damaged(folder: Path, cause: str) -> InputError:
    return InputError(f"{folder}: the index is damaged ({cause}); restore it, or build it in a new folder")


def _read_between_writes(folder: Path, read: Callable[[], IndexFiles]) -> IndexFiles:
    """Call ``read``, and again if it failed because a writer replaced the card and deleted files meanwhile."""
    while True:
        card_before = _card_hash(folder)
        try:
            files = read()
            if not files.damaged or _card_hash(folder) == card_before:
                return files
        except (OSError, ValueError, KeyError, TypeError) as error:
            if _card_hash(folder) != card_before:
                continue
            if isinstance(error, InputError | PermissionError):
                raise
            raise damaged(folder, first_line(error)) from error


def _card_hash(folder: Path) -> str | None:
    try:
        return hash_file(folder / CARD)
    except OSError:
        return None


def _version(folder: Path) -> tuple[object, ...]:
    """Return what changes when any of the index's files does. The card is hashed, as Windows has no time of change."""
    stamps: list[object] = [_card_hash(folder)]
    for name in index_file_names(folder):
        with contextlib.suppress(FileNotFoundError):
            status = (folder / name).stat()
            stamps.append((name, status.st_size, status.st_mtime_ns, status.st_ctime_ns))
    return tuple(stamps)


@functools.lru_cache(maxsize=4)
def _read_cached(folder: Path, store: Cache | None, _version: object) -> IndexFiles:
    return _read(folder, store.file_digest if store else None)


def _read(folder: Path, file_digest: FileDigest | None) -> IndexFiles:
    """Map the index's files. Without ``file_digest``, only its tracks are wanted, so only its tables are checked."""
    card = read_index_card(folder)
    checksums = card["checksums"]

    def is_whole(name: str) -> bool:
        try:
            return (file_digest or hash_file)(folder / name) == checksums[name]
        except FileNotFoundError:
            return False

    checked = [name for name in checksums if file_digest or ".tracks." in name]
    damaged_files = [name for name in checked if not is_whole(name)]
    parts: list[Segment] = []
    for segment in card["segments"]:
        table_name = f"{segment}.tracks.arrow"
        if table_name in damaged_files:
            table_name = f"{segment}.spare.arrow"
            if not is_whole(table_name):
                raise ValueError(f"both {segment}.tracks.arrow and its spare are unreadable")
        read_places = functools.partial(places_in, folder / f"{segment}.arrays.arrow")
        table = upgrade_segment_table(map_table(folder / table_name), sum(map(len, parts)), read_places)
        parts.append(Segment.mapped(folder, segment, table))
    shared: dict[str, Arrays] = {}
    for kind in SHARED_KINDS:
        name = f"{card[kind]}.{kind}.arrow"
        is_usable = file_digest and card[kind] and name not in damaged_files
        shared[kind] = read_arrays(folder / name) if is_usable else {}
    segments = Segments(tuple(parts), frozenset(card["dead"]))
    return IndexFiles(folder, card, shared["statistics"], shared["search"], segments, damaged_files)
