"""An index's tracks, in segments that never change. Each track's arrays have checksums, checked as they are read."""

import functools
import itertools
import json
import shutil
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from coverfuse.errors import InputError, some
from coverfuse.features.arrays import Arrays, Representation, join_ragged
from coverfuse.io.array_files import places_in, read_arrays, write_arrays, writing_arrow
from coverfuse.io.atomic import replacing
from coverfuse.io.schema import FINGERPRINT, is_derived, modality_of

SERIAL = "@serial"  # counts the tracks that were ever added. Unlike a row, it stays when others are removed.
FILE_KINDS = ("tracks", "spare", "arrays")  # a segment's files: its table twice, as nothing could restore it
# A column of arrays is kept under its name with these endings: the arrays end to end, where each starts, and checksums.
_VALUES = ":values"
_STARTS = ":starts"
_SUMS = ":sums"
_SEARCH = "@"  # joins a feature's column to the name of an array that it is searched by


class DamagedTracksError(InputError):
    """Some of an index's ``files`` are damaged, and the tracks with these ``ids`` have lost their arrays."""

    def __init__(self, folder: object, ids: list[str], files: list[str]):
        if ids:
            advice = f"index these tracks again, or --remove them: {some(ids, 2000)}"
        else:
            advice = f"no track is lost, and `coverfuse index -o {folder}` mends it"
        super().__init__(f"{folder}: the index is damaged in {some(files)}; {advice}")


def storable(tracks: pd.DataFrame) -> pd.DataFrame:
    """Return the table with text in place of Python objects, and without the cells that were given as arrays."""
    mixed = [name for name in tracks if tracks[name].dtype == object]
    cells = tracks[mixed].map(lambda cell: None if isinstance(cell, np.ndarray) else cell)
    return tracks.assign(**cells.astype("str"))


@dataclass(frozen=True, eq=False)
class Segment:
    """Some tracks: their table, their arrays end to end, and what they are searched by."""

    name: str
    table: pa.Table
    arrays: Arrays
    folder: Path | None = None  # if it is mapped from one

    @classmethod
    def pack(
        cls, tracks: pd.DataFrame, serials: np.ndarray, columns: Representation, searched: dict[str, Arrays]
    ) -> "Segment":
        """Make a segment in memory. ``searched`` holds the search arrays of each feature that can search."""
        arrays = {SERIAL: serials}
        for column, track_arrays in columns.items():
            arrays[column + _VALUES], arrays[column + _STARTS] = join_ragged(track_arrays)
        for feature, parts in searched.items():
            arrays |= {feature + _SEARCH + part: array for part, array in parts.items()}
        return cls(uuid.uuid4().hex, pa.Table.from_pandas(storable(tracks), preserve_index=False), arrays)

    @classmethod
    def mapped(cls, folder: Path, name: str, table: pa.Table) -> "Segment":
        """Map the arrays of a saved segment, given its saved ``table``.

        The table says where each track's arrays lie, so damage to the file of arrays costs only the tracks it hits.
        """
        places = json.loads(table.schema.metadata[b"places"])
        arrays = read_arrays(folder / f"{name}.arrays.arrow", places)
        bookkeeping = [column for column in table.column_names if column.endswith((_STARTS, _SUMS, SERIAL))]
        for column in bookkeeping:
            values = table[column].to_numpy()
            arrays[column] = np.append(0, values) if column.endswith(_STARTS) else values
        return cls(name, table.drop_columns(bookkeeping), arrays, folder)

    def write(self, folder: Path) -> None:
        """Write the segment's three files."""
        rows = np.arange(len(self))
        # A copy, since Arrow pads a slice of a table with the cells that follow it, which are other tracks'.
        table = self.table.take(rows).append_column(SERIAL, [self.serials])
        for column in self.columns():
            sums = np.array(list(map(_checksum, self.take(column, rows))), np.uint32)
            table = table.append_column(column + _STARTS, [self.arrays[column + _STARTS][1:]])
            table = table.append_column(column + _SUMS, [sums])
        table_file, spare_file, arrays_file = (folder / name for name in self.file_names())
        in_table = set(table.column_names)
        write_arrays(arrays_file, {name: array for name, array in self.arrays.items() if name not in in_table})
        table = table.replace_schema_metadata(table.schema.metadata | {"places": json.dumps(places_in(arrays_file))})
        with writing_arrow(table_file, table.schema) as writer:
            writer.write(table)
        with replacing(spare_file, durable=True) as temporary:
            shutil.copyfile(table_file, temporary)

    def file_names(self) -> list[str]:
        return [f"{self.name}.{kind}.arrow" for kind in FILE_KINDS]

    def __len__(self) -> int:
        return len(self.table)

    @property
    def serials(self) -> np.ndarray:
        return self.arrays[SERIAL]

    def columns(self) -> list[str]:
        """Return the names of its columns of arrays."""
        return [name.removesuffix(_VALUES) for name in self.arrays if name.endswith(_VALUES)]

    def has(self, modality: str) -> bool:
        """Return whether any track has arrays of the modality."""
        return any(len(self.arrays[column + _VALUES]) for column in self.columns() if modality_of(column) == modality)

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """Return these tracks' arrays in one column, after checking them against their checksums."""
        arrays = self._unchecked(column, rows)
        if self._fails(column, rows, arrays).any():
            ids = self.table["id"].take(self.lost()).to_pylist()
            raise DamagedTracksError(self.folder, ids, [f"{self.name}.arrays.arrow"])
        return arrays

    def lost(self) -> np.ndarray:
        """Return the rows whose extracted arrays are damaged. Derived arrays do not count, as they can be remade."""
        rows = np.arange(len(self))
        is_lost = np.zeros(len(self), bool)
        for column in self.columns():
            if not is_derived(column):
                is_lost |= self._fails(column, rows, self._unchecked(column, rows))
        return rows[is_lost]

    def searched(self, feature: str) -> Arrays:
        """Return the arrays that a feature is searched by, with the ``rows`` that they describe."""
        prefix = feature + _SEARCH
        names = [name for name in self.arrays if name.startswith(prefix) and ":" not in name]
        return {name.removeprefix(prefix): self.arrays[name] for name in names}

    def searchable(self) -> list[str]:
        """Return the features that have search arrays."""
        return [name.removesuffix(_SEARCH + "rows") for name in self.arrays if name.endswith(_SEARCH + "rows")]

    def _unchecked(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        if column + _VALUES not in self.arrays:
            return [None] * len(rows)
        values = self.arrays[column + _VALUES]
        starts = self.arrays[column + _STARTS]
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        return [values[start:end] if end > start else None for start, end in spans]

    def _fails(self, column: str, rows: np.ndarray, arrays: list[np.ndarray | None]) -> np.ndarray:
        sums = self.arrays.get(column + _SUMS)
        return np.zeros(len(rows), bool) if sums is None else sums[rows] != list(map(_checksum, arrays))


def _checksum(array: np.ndarray | None) -> int:
    return 0 if array is None else xxhash.xxh3_64_intdigest(array.data) >> 32


@dataclass(frozen=True)
class Segments:
    """Segments end to end. Tracks are known by their row. The row of an earlier version of a track is dead."""

    parts: tuple[Segment, ...] = ()
    dead: frozenset[int] = frozenset()  # serials

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.parts)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def serials(self) -> np.ndarray:
        """Each row's serial, in rising order."""
        return np.concatenate([np.zeros(0, int), *(part.serials for part in self.parts)])

    @functools.cached_property
    def ids(self) -> pd.Series:
        chunks = [chunk for part in self.parts for chunk in part.table["id"].cast(pa.large_string()).chunks]
        return pd.Series(pd.array(pa.chunked_array(chunks, pa.large_string()), "str"))

    @functools.cached_property
    def live(self) -> np.ndarray:
        return ~np.isin(self.serials, list(self.dead))

    def without(self, rows: np.ndarray) -> "Segments":
        """Return the same segments with these rows dead."""
        return replace(self, dead=self.dead.union(self.serials[rows].tolist())) if len(rows) else self

    def rows_of(self, serials: np.ndarray) -> np.ndarray:
        """Return each serial's row, or -1 for one that is gone."""
        rows = self.serials.searchsorted(serials).clip(max=self.size - 1)
        return np.where(self.serials[rows] == serials, rows, -1)

    def rows_with(self, column: str, values: pd.Series) -> np.ndarray:
        """Return the live rows whose cell in a column is one of these values."""
        wanted = pa.array(values.dropna().astype("str"), pa.large_string())
        return self._rows_where(column, lambda cells: pc.is_in(cells, wanted)) if len(wanted) else np.zeros(0, int)

    def rows_starting_with(self, column: str, prefix: str) -> np.ndarray:
        """Return the live rows whose cell in a column starts with a prefix."""
        return self._rows_where(column, lambda cells: pc.starts_with(cells, prefix).fill_null(False))

    def tracks(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """Return the table of these rows, which are in order; by default, of all that are live."""
        rows = np.flatnonzero(self.live) if rows is None else rows
        parts = [segment.table.take(positions) for segment, positions in self._split(rows)]
        if not parts:
            return pd.DataFrame(columns=["id", FINGERPRINT], dtype="str")
        alike = itertools.groupby(parts, lambda part: part.schema)  # converting them together is quicker
        return pd.concat([pa.concat_tables(run).to_pandas() for _, run in alike], ignore_index=True)

    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns()))

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """Return one array for each of these rows, which are in order."""
        return [array for segment, positions in self._split(rows) for array in segment.take(column, positions)]

    def _rows_where(self, column: str, test: Callable[[pa.ChunkedArray], pa.ChunkedArray]) -> np.ndarray:
        matches = [np.zeros(0, int)]
        for part, start in zip(self.parts, self.starts, strict=False):
            if column in part.table.column_names:
                matches.append(start + np.flatnonzero(test(part.table[column].cast(pa.large_string()))))
        rows = np.concatenate(matches)
        return rows[self.live[rows]]

    def _split(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        """Yield each segment that has some of these rows, with their positions in it."""
        edges = rows.searchsorted(self.starts).tolist()
        for segment, start, first, last in zip(self.parts, self.starts, edges, edges[1:], strict=False):
            if last > first:
                yield segment, rows[first:last] - start
