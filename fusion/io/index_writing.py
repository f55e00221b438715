"""Writing an index's folder. Files are only ever added, and replacing the card then changes the index all at once.

A writer notes each file in a journal before it creates it, and before a new card leaves it out. Those are the only
files that it deletes, even after a kill. So a lost card, or an old one that was put back, costs no file.
"""

import contextlib
import gc
import os
import uuid
from pathlib import Path
from typing import Any

from filelock import FileLock

from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays
from coverfuse.features.resources import Cache
from coverfuse.io.array_files import map_table, write_arrays
from coverfuse.io.atomic import TEMPORARY, check_model_folder, replacing
from coverfuse.io.index_folder import (
    IndexFiles,
    card_checksum,
    files_named_by,
    forget_indexes,
    index_file_names,
    read_index_card,
)
from coverfuse.io.segments import Segment, Segments
from coverfuse.models.folders import CARD, card_bytes, move_into_place

_LOCK = ".coverfuse-lock"
_JOURNAL = ".coverfuse-journal"  # each line is "created NAME" or "retired NAME"


def writers_lock(folder: Path) -> FileLock:
    """Return the lock by which an index's writers take turns. Every function here that writes needs it held."""
    return FileLock(folder / _LOCK)


def check_index_folder(folder: Path) -> None:
    """Refuse a folder unless it is new, holds an index with a readable card, or holds only a killed first attempt."""
    move_into_place(folder)
    names = set(index_file_names(folder))
    has_card = (folder / CARD).exists()
    first_attempt = set() if has_card else _journalled(folder, "created")
    if names - first_attempt:
        read_index_card(folder)
    elif has_card or not (folder / _LOCK).exists():
        check_model_folder(folder, "index")
    elif any(file.name not in names and not file.name.startswith(".") for file in folder.iterdir()):
        raise InputError(f"{folder} is not empty and holds no index: choose another folder")


def save_segment(folder: Path, segment: Segment) -> Segment:
    """Write a segment unless it is in the folder already, and return it as mapped from there."""
    if segment.folder and segment.folder.samefile(folder):
        return segment
    _note(folder, "created", segment.file_names())
    segment.write(folder)
    return Segment.mapped(folder, segment.name, map_table(folder / f"{segment.name}.tracks.arrow"))


def write_index(
    folder: Path,
    facts: dict[str, Any],
    shared: dict[str, Arrays],
    segments: Segments,
    previous: IndexFiles | None,
    store: Cache,
) -> None:
    """Make these the folder's index, in place of the ``previous`` one.

    ``facts`` go into the card. ``shared`` has the arrays of the statistics file and of the search file.
    """
    card = dict(facts)
    card["segments"] = [save_segment(folder, segment).name for segment in segments.parts]
    card["dead"] = sorted(segments.dead)
    for kind, arrays in shared.items():
        if previous and _are_same_arrays(arrays, getattr(previous, kind)):
            card[kind] = previous.card[kind]
        else:
            card[kind] = uuid.uuid4().hex
            name = f"{card[kind]}.{kind}.arrow"
            _note(folder, "created", [name])
            write_arrays(folder / name, arrays)
    known = previous.card["checksums"] if previous else {}
    card["checksums"] = {name: known.get(name) or store.file_digest(folder / name) for name in files_named_by(card)}
    if previous:
        _note(folder, "retired", [name for name in files_named_by(previous.card) if name not in card["checksums"]])
    with replacing(folder / CARD, durable=True) as temporary:
        temporary.write_bytes(card_bytes("index", **card, checksum=card_checksum(card)))
    _delete_leftovers(folder)


def tidy(folder: Path) -> list[str]:
    """Delete the files that writers have left, and return the names of index files that remain outside the index.

    Those are either in use, since Windows cannot delete a mapped file, or not in the journal.
    """
    if not _delete_leftovers(folder):
        forget_indexes()
        gc.collect()  # this process may have been the one that mapped them
        _delete_leftovers(folder)
    return sorted(set(index_file_names(folder)) - _files_in_use(folder))


def delete_index(folder: Path) -> None:
    """Delete an index's card and files. This is for copies that can be made again."""
    forget_indexes()
    gc.collect()
    for name in (CARD, *index_file_names(folder)):
        (folder / name).unlink(missing_ok=True)
    _delete_leftovers(folder)


def _are_same_arrays(arrays: Arrays, saved: Arrays) -> bool:
    return bool(arrays) and arrays.keys() == saved.keys() and all(arrays[name] is saved[name] for name in arrays)


def _files_in_use(folder: Path) -> set[str]:
    return set(files_named_by(read_index_card(folder))) if (folder / CARD).exists() else set()


def _delete_leftovers(folder: Path) -> bool:
    """Delete temporary files, and the journal's files that the card does not name. Return whether all are gone."""
    for file in folder.iterdir():
        if TEMPORARY.fullmatch(file.name) and file.suffix in (".arrow", ".json"):
            with contextlib.suppress(PermissionError):
                file.unlink()
    if not (folder / _JOURNAL).exists():
        return True
    journalled = _journalled(folder, "created") | _journalled(folder, "retired")
    leftovers = journalled.intersection(index_file_names(folder)) - _files_in_use(folder)
    remaining = []
    for name in sorted(leftovers):
        try:
            (folder / name).unlink()
        except PermissionError:
            remaining.append(name)
    if remaining:
        with replacing(folder / _JOURNAL) as temporary:
            temporary.write_text("".join(f"retired {name}\n" for name in remaining), encoding="ascii")
    else:
        (folder / _JOURNAL).unlink()
    return not remaining


def _note(folder: Path, event: str, names: list[str]) -> None:
    with (folder / _JOURNAL).open("a", encoding="ascii") as journal:
        journal.write("".join(f"\n{event} {name}" for name in names))  # a line that a kill cut short spoils no other
        journal.flush()
        os.fsync(journal.fileno())


def _journalled(folder: Path, event: str) -> set[str]:
    try:
        lines = (folder / _JOURNAL).read_text(encoding="ascii", errors="replace").splitlines()
    except (FileNotFoundError, NotADirectoryError):
        return set()
    return {line.removeprefix(f"{event} ") for line in lines if line.startswith(f"{event} ")}
