"""Finding the indexed track that each incoming track is, if it is one.

An id that the user typed says which track is meant. An id that is only a file's name says little, since files are
moved, renamed and overwritten. Such a track is known by its file's path and content.
"""

import os
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable
from pathlib import Path, PurePath

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.identity import digest_if_readable, filled_cells
from coverfuse.errors import InputError, some
from coverfuse.features.arrays import digest
from coverfuse.indexing.cells import descriptive_columns, suggested_columns, with_files_of
from coverfuse.indexing.columns import ROW, Cells
from coverfuse.indexing.recordings import are_same_recordings, content_of, find_retagged
from coverfuse.io.folders import without_parent_steps
from coverfuse.io.schema import FILES, digest_column
from coverfuse.io.segments import Segments

Key = Callable[[Cells, str], Hashable]  # of a track and one of its file columns


def id_with_suffix(track: Cells) -> str:
    """Return the id for a recording whose file's name is taken: with ``~`` and six characters of its digest."""
    contents = filter(None, (content_of(track, column) for column in FILES))
    file_digest, span = next(contents, (digest(track["id"]), ()))
    suffix = digest((file_digest, span)) if any(span) else file_digest
    return f"{track['id']}~{suffix[:6]}"


def rows_with_missing_files(segments: Segments, folder: Path, listed: pd.DataFrame) -> np.ndarray:
    """Return the rows of the tracks whose files were below a folder and are gone. ``listed`` are known to be there."""
    prefix = str(without_parent_steps(folder.absolute())).rstrip(os.sep) + os.sep
    missing = [np.zeros(0, int)]
    for column in FILES:
        rows = segments.rows_starting_with(column, prefix)
        if column in listed:
            rows = np.setdiff1d(rows, segments.rows_with(column, listed[column]))
        if len(rows):
            missing.append(rows[[not os.path.lexists(path) for path in segments.tracks(rows)[column]]])
    return np.unique(np.concatenate(missing))


def superseded_rows(segments: Segments, listed: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Find the tracks of the ``listed`` files whose span is no longer listed, as after a change of cue sheet.

    Return the rows of those that hold nothing but what their file suggested, and of those that also have typed cells.
    """
    spans = ["audio_start", "audio_end"]
    has_spans = listed.columns.isin(spans).any() or any(
        set(spans) & {*part.table.column_names} for part in segments.parts
    )
    if "audio" not in listed or not has_spans:
        return np.zeros(0, int), np.zeros(0, int)
    contents = {(_path(track, "audio"), content_of(track, "audio")) for track in filled_cells(listed)}
    files = {(path, content[0]) for path, content in contents if content}
    rows = segments.rows_with("audio", listed["audio"])
    untouched: list[int] = []
    edited: list[int] = []
    for row, track in zip(rows, filled_cells(segments.tracks(rows)), strict=True):
        path = _path(track, "audio")
        content = content_of(track, "audio")
        suggested = suggested_columns(track)
        if content and (path, content[0]) in files and (path, content) not in contents and "id" in suggested:
            has_typed_cells = descriptive_columns(track) - suggested - {"dataset"}
            (edited if has_typed_cells else untouched).append(row)
    return np.array(untouched, int), np.array(edited, int)


class Matcher:
    """Pairs incoming tracks with indexed ones, surest evidence first. Each track is paired at most once.

    Attributes:
        matches: By the position of an incoming track, the cells of the indexed one, with its ``ROW``.
    """

    def __init__(self, catalogue: Catalogue, tracks: list[Cells]):
        self.catalogue = catalogue
        self.tracks = tracks
        self.matches: dict[int, Cells] = {}
        self._matched_rows: set[int] = set()
        self._by_row: dict[int, Cells] = {}

    def namesakes(self) -> dict[int, Cells]:
        """Return, by position, the indexed track that has each unmatched track's id."""
        unmatched = self._unmatched()
        by_id = {old["id"]: old for old in self._indexed("id", [track["id"] for track in unmatched.values()])}
        return {position: by_id[track["id"]] for position, track in unmatched.items() if track["id"] in by_id}

    def pair(self, position: int, old: Cells) -> None:
        """Pair two tracks, unless either is paired already."""
        if position not in self.matches and old[ROW] not in self._matched_rows:
            self.matches[position] = old
            self._matched_rows.add(old[ROW])

    def match_typed_ids(self) -> None:
        """Pair tracks by id, and refuse any that would be another recording. A new id may name an indexed file."""
        namesakes = list(self.namesakes().items())
        self._pair_same_recordings(namesakes)
        clashes = [old["id"] for position, old in namesakes if position not in self.matches]
        if clashes:
            raise InputError(
                f"the index already has the ids {some(clashes)}, with other recordings. "
                "Give these tracks other ids, or pass --replace to put them in those ones' place"
            )
        self._pair_same_content(_path, lambda old, _: "id" in suggested_columns(old))

    def match_files(self, missing_rows: np.ndarray) -> None:
        """Pair tracks by their files. ``missing_rows`` are those whose files are known to be gone."""
        self._pair_same_content(lambda track, column: (track["id"], _path(track, column)))
        self._pair_same_content(_path)
        self._pair_same_content(lambda track, _: track["id"])
        self._pair_same_content(lambda track, column: PurePath(_path(track, column)).name, self._has_left_its_path)
        self._pair_same_content(lambda *_: None, self._has_left_its_path)
        self._pair_same_recordings(self._with_same_name())
        unmatched = self._unmatched()
        positions = list(unmatched)
        rows = np.setdiff1d(missing_rows, list(self._matched_rows))
        for place, row in find_retagged(self.catalogue, list(unmatched.values()), rows):
            self.pair(positions[place], *self._cells_of(np.array([row])))

    def _pair_same_content(self, key: Key, condition: Callable[[Cells, str], bool] | None = None) -> None:
        """Pair tracks that have a file with the same content and the same key, if the indexed one meets a condition."""
        for column in FILES:
            unmatched = {place: track for place, track in self._unmatched().items() if content_of(track, column)}
            digests = [track[digest_column(column)] for track in unmatched.values()]
            indexed = defaultdict(list)
            for old in self._indexed(digest_column(column), digests):
                if condition is None or condition(old, column):
                    indexed[content_of(old, column), key(old, column)].append(old)
            for position, track in unmatched.items():
                candidates = indexed[content_of(track, column), key(track, column)]
                if candidates:
                    self.pair(position, candidates.pop(0))

    def _pair_same_recordings(self, candidates: list[tuple[int, Cells]]) -> None:
        """Pair those of these candidates that are the same recording, though their files may differ."""
        pairs = []
        for position, old in candidates:
            track = self.tracks[position]
            pairs.append((old, with_files_of(old, track) | track))
        for (position, old), is_same in zip(candidates, are_same_recordings(self.catalogue, pairs), strict=True):
            if is_same:
                self.pair(position, old)

    def _with_same_name(self) -> list[tuple[int, Cells]]:
        """List each unmatched track with the indexed ones that have its path, or its id with or without a suffix."""
        unmatched = self._unmatched()
        names = [("id", {position: track["id"] for position, track in unmatched.items()})]
        names.append(("id", {position: id_with_suffix(track) for position, track in unmatched.items()}))
        names += [(column, {place: _path(track, column) for place, track in unmatched.items()}) for column in FILES]
        candidates: dict[tuple[int, int], Cells] = {}
        for column, name_by_position in names:
            indexed = defaultdict(list)
            for old in self._indexed(column, filter(None, name_by_position.values())):
                indexed[old[column]].append(old)
            for position, name in name_by_position.items():
                candidates |= {(position, old[ROW]): old for old in indexed[name]}
        return [(position, old) for (position, _), old in candidates.items()]

    def _has_left_its_path(self, old: Cells, column: str) -> bool:
        """Return whether an indexed track's file is gone, or is another file now."""
        path = _path(old, column)
        return bool(path) and digest_if_readable(path, self.catalogue.resources.cache) != old[digest_column(column)]

    def _unmatched(self) -> dict[int, Cells]:
        return {position: track for position, track in enumerate(self.tracks) if position not in self.matches}

    def _indexed(self, column: str, values: Iterable[str]) -> list[Cells]:
        """Return the unmatched indexed tracks whose cell in a column is one of these values."""
        rows = self.catalogue.index.segments.rows_with(column, pd.Series(list(values), dtype="str"))
        return self._cells_of(np.setdiff1d(rows, list(self._matched_rows)))

    def _cells_of(self, rows: np.ndarray) -> list[Cells]:
        unread = np.array([row for row in rows.tolist() if row not in self._by_row], int)
        if len(unread):
            for old in filled_cells(self.catalogue.index.segments.tracks(unread).assign(**{ROW: unread})):
                self._by_row[old[ROW]] = old
        return [self._by_row[row] for row in rows.tolist()]


def _path(track: Cells, column: str) -> str:
    """Return the path of a track's file; empty if it has none, or was given an array in its place."""
    return track[column] if isinstance(track.get(column), str) else ""
