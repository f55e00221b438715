"""An index's tracks, in segments that never change. Each track's arrays have checksums, checked as they are read."""

import functools
import json
import shutil
import uuid
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import xxhash

from coverfuse.errors import InputError, some
from coverfuse.features.arrays import Arrays, Representation, join_ragged
from coverfuse.io.array_files import map_file, places_in, read_arrays, write_arrays
from coverfuse.io.atomic import replacing
from coverfuse.io.schema import FINGERPRINT, is_derived, modality_of

SERIAL = "@serial"  # counts the tracks that were ever added. Unlike a row, it stays when others are removed.
FILE_KINDS = ("tracks", "spare", "arrays")  # a segment's files: its table twice, as nothing could restore it
_VALUES, _STARTS, _SUMS, _SEARCH = ":values", ":starts", ":sums", "@"


class DamagedTracksError(InputError):
    def __init__(self, folder: object, ids: list[str], files: list[str]):
        lost = f"index these tracks again, or --remove them: {some(ids, 2000)}"
        advice = lost if ids else f"no track is lost, and `coverfuse index -o {folder}` mends it"
        super().__init__(f"{folder}: the index is damaged in {some(files)}; {advice}")


def storable(tracks: pd.DataFrame) -> pd.DataFrame:
    """The table with text in place of Python objects, and without what was given as arrays."""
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
        """``searched`` holds arrays for each feature that can search."""
        arrays = {SERIAL: serials}
        for column, own in columns.items():
            arrays[column + _VALUES], arrays[column + _STARTS] = join_ragged(own)
        for feature, parts in searched.items():
            arrays |= {feature + _SEARCH + part: array for part, array in parts.items()}
        return cls(uuid.uuid4().hex, pa.Table.from_pandas(storable(tracks), preserve_index=False), arrays)

    @classmethod
    def read(cls, folder: Path, name: str, kind: str = "tracks") -> "Segment":
        """By the table of this ``kind``. It says where each track's arrays lie, so damage to theirs stays local."""
        table = pa.ipc.open_file(map_file(folder / f"{name}.{kind}.arrow")).read_all()
        places = (table.schema.metadata or {}).get(b"places")
        arrays = read_arrays(folder / f"{name}.arrays.arrow", places and json.loads(places))
        beside = [own for own in table.column_names if places and own.endswith((_STARTS, _SUMS, SERIAL))]
        for own in beside:
            values = table[own].to_numpy()
            arrays[own] = np.append(0, values) if own.endswith(_STARTS) else values
        return cls(name, table.drop_columns(beside), arrays, folder)

    def saved(self, folder: Path) -> "Segment":
        """The same segment, mapped from the folder."""
        if self.folder and self.folder.samefile(folder):
            return self
        table, rows = self.table.append_column(SERIAL, [self.serials]), np.arange(len(self))
        for column in self.columns():
            sums = np.array(list(map(_checksum, self.take(column, rows))), np.uint32)
            table = table.append_column(column + _STARTS, [self.arrays[column + _STARTS][1:]])
            table = table.append_column(column + _SUMS, [sums])
        own, spare, arrays = (folder / f"{self.name}.{kind}.arrow" for kind in FILE_KINDS)
        write_arrays(arrays, {name: array for name, array in self.arrays.items() if name not in table.column_names})
        table = table.replace_schema_metadata(table.schema.metadata | {"places": json.dumps(places_in(arrays))})
        with replacing(own) as path, pa.ipc.new_file(str(path), table.schema) as file:
            file.write(table)
        with replacing(spare) as path:
            shutil.copyfile(own, path)
        return self.read(folder, self.name)

    def __len__(self) -> int:
        return len(self.table)

    @property
    def serials(self) -> np.ndarray:
        return self.arrays[SERIAL]

    def columns(self) -> list[str]:
        return [name.removesuffix(_VALUES) for name in self.arrays if name.endswith(_VALUES)]

    def has(self, modality: str) -> bool:
        return any(len(self.arrays[column + _VALUES]) for column in self.columns() if modality_of(column) == modality)

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """These tracks' arrays in one column."""
        arrays = self._unchecked(column, rows)
        if self._fails(column, rows, arrays).any():
            ids = self.table["id"].take(self.lost()).to_pylist()
            raise DamagedTracksError(self.folder, ids, [f"{self.name}.arrays.arrow"])
        return arrays

    def lost(self) -> np.ndarray:
        """The rows with damage that only their files could mend."""
        rows, own = np.arange(len(self)), [column for column in self.columns() if not is_derived(column)]
        return rows[np.any([rows < 0, *(self._fails(c, rows, self._unchecked(c, rows)) for c in own)], axis=0)]

    def searched(self, feature: str) -> Arrays:
        prefix = feature + _SEARCH
        names = [name for name in self.arrays if name.startswith(prefix) and ":" not in name]
        return {name.removeprefix(prefix): self.arrays[name] for name in names}

    def searchable(self) -> list[str]:
        return [name.removesuffix(_SEARCH + "rows") for name in self.arrays if name.endswith(_SEARCH + "rows")]

    def _unchecked(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        if column + _VALUES not in self.arrays:
            return [None] * len(rows)
        values, starts = self.arrays[column + _VALUES], self.arrays[column + _STARTS]
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        return [values[start:end] if end > start else None for start, end in spans]

    def _fails(self, column: str, rows: np.ndarray, arrays: list[np.ndarray | None]) -> np.ndarray:
        sums = self.arrays.get(column + _SUMS)
        return np.zeros(len(rows), bool) if sums is None else sums[rows] != list(map(_checksum, arrays))


def _checksum(array: np.ndarray | None) -> int:
    return 0 if array is None else xxhash.xxh3_64_intdigest(array.data) >> 32


@dataclass(frozen=True)
class Segments:
    """Segments end to end. Tracks are known by their row. One that was removed or replaced is dead."""

    parts: tuple[Segment, ...] = ()
    dead: frozenset[int] | None = frozenset()  # serials. In format 1, a later row with the same id replaced an earlier.

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.parts)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def serials(self) -> np.ndarray:
        """Each row's. They rise."""
        return np.concatenate([np.zeros(0, int), *(part.serials for part in self.parts)])

    @functools.cached_property
    def ids(self) -> pd.Series:
        chunks = [chunk for part in self.parts for chunk in part.table["id"].cast(pa.large_string()).chunks]
        return pd.Series(pd.array(pa.chunked_array(chunks, pa.large_string()), "str"))

    @functools.cached_property
    def live(self) -> np.ndarray:
        if self.dead is None:
            return ~self.ids.duplicated(keep="last").to_numpy()
        return ~np.isin(self.serials, list(self.dead))

    def without(self, rows: np.ndarray) -> "Segments":
        """With these rows dead."""
        return replace(self, dead=frozenset([*(self.dead or ()), *self.serials[rows].tolist()])) if len(rows) else self

    def rows_of(self, serials: np.ndarray) -> np.ndarray:
        """-1 for those that are gone."""
        rows = self.serials.searchsorted(serials).clip(max=self.size - 1)
        return np.where(self.serials[rows] == serials, rows, -1)

    def rows_with(self, column: str, values: pd.Series) -> np.ndarray:
        wanted = pa.array(values.dropna().astype("str"), pa.large_string())
        found = [
            start + np.flatnonzero(pc.is_in(part.table[column].cast(wanted.type), wanted))
            for part, start in zip(self.parts, self.starts, strict=False)
            if column in part.table.column_names and len(wanted)
        ]
        rows = np.concatenate([np.zeros(0, int), *found])
        return rows[self.live[rows]]

    def tracks(self, rows: np.ndarray | None = None) -> pd.DataFrame:
        """The table of these rows, which are in order; by default, of all that are live."""
        rows = np.flatnonzero(self.live) if rows is None else rows
        runs: list[list[pa.Table]] = []  # of one schema, which are converted together
        for segment, own in self._split(rows):
            runs += [] if runs and runs[-1][0].schema == segment.table.schema else [[]]
            runs[-1].append(segment.table.take(own))
        tables = [pa.concat_tables(run).to_pandas() for run in runs]
        return (
            pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["id", FINGERPRINT], dtype="str")
        )

    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns()))

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """One array for each of these rows, which are in order."""
        return [array for segment, own in self._split(rows) for array in segment.take(column, own)]

    def _split(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        edges = rows.searchsorted(self.starts).tolist()
        for segment, start, first, last in zip(self.parts, self.starts, edges, edges[1:], strict=False):
            if last > first:
                yield segment, rows[first:last] - start
