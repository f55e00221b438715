"""Merging incoming cells into an indexed track's. What a user typed outranks what a file's name or tags suggest."""

import numpy as np

from coverfuse.indexing.columns import Cells, as_cell, names_in
from coverfuse.indexing.recordings import content_of, span_columns
from coverfuse.io.schema import FILES, FINGERPRINT, ORDER, SUGGESTED, digest_column
from coverfuse.migrations.index_files import infer_suggested_columns

# These say where a track's sound is. They are facts about its files, and neither typed nor suggested.
FILE_COLUMNS = {name for column in FILES for name in (column, digest_column(column), *span_columns(column))}


def suggested_columns(track: Cells) -> set[str]:
    """Return the columns whose cells came from the track's file's name, folder or tags."""
    return names_in(track[SUGGESTED]) if SUGGESTED in track else infer_suggested_columns(track)


def descriptive_columns(track: Cells) -> set[str]:
    """Return the columns of the cells that describe a track: its id, its title and so on."""
    return {name for name in track if name not in FILE_COLUMNS and not name.startswith("@")}


def has_moved(old: Cells, new: Cells) -> bool:
    """Return whether the new cells give another path for one of the track's files."""
    paths = [(old.get(column), new.get(column)) for column in FILES]
    return any(isinstance(before, str) and isinstance(after, str) and before != after for before, after in paths)


def with_files_of(old: Cells, new: Cells) -> Cells:
    """Return the old cells with the new ones' files. A stretch of a file stays only as long as that file does."""
    merged = dict(old)
    for column in FILES:
        if digest_column(column) in new:
            is_same_file = new[digest_column(column)] == old.get(digest_column(column))
            is_listed = "id" in suggested_columns(new)  # a folder's listing gives the stretch, if there is one
            if is_listed or not is_same_file:
                for name in span_columns(column):
                    merged.pop(name, None)
    return merged | {name: cell for name, cell in new.items() if name in FILE_COLUMNS}


def merge_cells(old: Cells, new: Cells) -> Cells:
    """Return an indexed track's cells as they are after it is given again with ``new`` ones.

    A typed cell takes the place of any other. A suggested one takes the place only of an earlier suggestion. An id is
    typed when it comes with a file; without one, it just says which track is meant.
    """
    merged = with_files_of(old, new)
    suggested = suggested_columns(old)
    newly_suggested = suggested_columns(new)
    is_moved = has_moved(old, new)
    if is_moved and "id" in newly_suggested:  # what the old path suggested no longer holds
        for name in suggested - newly_suggested - {"dataset"}:
            merged.pop(name, None)
    for name in descriptive_columns(new) - {"id"}:
        if name not in newly_suggested:
            merged[name] = new[name]
            suggested.discard(name)
        elif name not in old or (name in suggested and name != "dataset"):
            merged[name] = new[name]
            suggested.add(name)
        elif SUGGESTED not in old and is_same_cell(old[name], new[name]):  # an older index had it from this source too
            suggested.add(name)
    if "id" in newly_suggested:
        if is_moved and "id" in suggested:
            merged["id"] = new["id"]
    elif any(content_of(new, column) for column in FILES):
        merged["id"] = new["id"]
        suggested.discard("id")
    return merged | {SUGGESTED: as_cell(suggested & merged.keys())}


def changed_columns(old: Cells, merged: Cells) -> set[str]:
    """Return the columns whose cells differ, apart from the index's own bookkeeping."""
    changed = set()
    for name in old.keys() | merged.keys():
        if name in (SUGGESTED, FINGERPRINT, ORDER):
            continue
        if isinstance(merged.get(name), np.ndarray):  # an index keeps no such cell; a file's digest tells instead
            if name not in FILES:
                changed.add(name)
        elif not is_same_cell(old.get(name), merged.get(name)):
            changed.add(name)
    return changed


def is_same_cell(first: object, second: object) -> bool:
    """Compare cells as text, which is how an index keeps a column of mixed types, or else as numbers."""
    are_numbers = all(isinstance(cell, int | float | np.number) for cell in (first, second))
    return first == second if are_numbers else str(first) == str(second)
