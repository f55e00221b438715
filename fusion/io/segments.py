"""An index's tracks, in segments. A saved segment is memory-mapped, so only what a query touches is read."""

import functools
import json
import math
import uuid
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from coverfuse.features.arrays import Arrays, Representation, join_ragged
from coverfuse.io.atomic import replacing
from coverfuse.io.schema import FINGERPRINT, modality_of

_ARRAYS = pa.schema({"header": pa.string(), "data": pa.large_binary()})
_VALUES, _STARTS, _SEARCH = ":values", ":starts", "@"


def write_arrays(path: Path, arrays: Arrays) -> None:
    """An Arrow file with a row for each array: its name, type and shape, and its bytes."""
    with replacing(path) as temporary, pa.ipc.new_file(str(temporary), _ARRAYS) as file:
        for name, array in arrays.items():
            header = json.dumps([name, np.lib.format.dtype_to_descr(array.dtype), array.shape])
            file.write(pa.record_batch([[header], [array.tobytes()]], schema=_ARRAYS))


def read_arrays(path: Path) -> Arrays:
    arrays = {}
    for row in _map_table(path).to_batches():
        name, kind, shape = json.loads(row["header"][0].as_py())
        data = row["data"].buffers()[-1] or b""  # the cell itself would be a copy
        arrays[name] = np.frombuffer(data, np.lib.format.descr_to_dtype(kind), math.prod(shape)).reshape(shape)
    return arrays


def _map_table(path: Path) -> pa.Table:
    with pa.memory_map(str(path)) as file:
        return pa.ipc.open_file(file).read_all()


def storable(tracks: pd.DataFrame) -> pd.DataFrame:
    """The table with text in place of Python objects, and without what was given as arrays."""
    mixed = [name for name in tracks if tracks[name].dtype == object]
    cells = tracks[mixed].map(lambda cell: None if isinstance(cell, np.ndarray) else cell)
    return tracks.assign(**cells.astype("str"))


@dataclass(frozen=True, eq=False)
class Segment:
    """Some tracks: their table, their arrays end to end, and what they are searched by. It never changes."""

    name: str
    table: pa.Table
    arrays: Arrays

    @classmethod
    def pack(cls, tracks: pd.DataFrame, columns: Representation, searched: dict[str, Arrays]) -> "Segment":
        """``searched`` holds arrays for each feature that can search."""
        arrays = {}
        for column, own in columns.items():
            arrays[column + _VALUES], arrays[column + _STARTS] = join_ragged(own)
        for feature, parts in searched.items():
            arrays |= {feature + _SEARCH + part: array for part, array in parts.items()}
        return cls(uuid.uuid4().hex, pa.Table.from_pandas(storable(tracks), preserve_index=False), arrays)

    @classmethod
    def read(cls, folder: Path, name: str) -> "Segment":
        return cls(name, _map_table(folder / f"{name}.tracks.arrow"), read_arrays(folder / f"{name}.arrays.arrow"))

    def saved(self, folder: Path) -> "Segment":
        """The same segment, mapped from the folder."""
        if (folder / f"{self.name}.arrays.arrow").exists():
            return self
        with (
            replacing(folder / f"{self.name}.tracks.arrow") as path,
            pa.ipc.new_file(str(path), self.table.schema) as f,
        ):
            f.write(self.table)
        write_arrays(folder / f"{self.name}.arrays.arrow", self.arrays)
        return self.read(folder, self.name)

    def __len__(self) -> int:
        return len(self.table)

    def columns(self) -> list[str]:
        return [name.removesuffix(_VALUES) for name in self.arrays if name.endswith(_VALUES)]

    def has(self, modality: str) -> bool:
        return any(len(self.arrays[column + _VALUES]) for column in self.columns() if modality_of(column) == modality)

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """These tracks' arrays in one column."""
        if column + _VALUES not in self.arrays:
            return [None] * len(rows)
        values, starts = self.arrays[column + _VALUES], self.arrays[column + _STARTS]
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        return [values[start:end] if end > start else None for start, end in spans]

    def searched(self, feature: str) -> Arrays:
        prefix = feature + _SEARCH
        names = [name for name in self.arrays if name.startswith(prefix) and not name.endswith((_VALUES, _STARTS))]
        return {name.removeprefix(prefix): self.arrays[name] for name in names}


@dataclass(frozen=True)
class Segments:
    """Segments end to end. Tracks are known by their row, and a later row with the same id replaces an earlier."""

    parts: tuple[Segment, ...] = ()

    @functools.cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum([0, *map(len, self.parts)])

    @property
    def size(self) -> int:
        return int(self.starts[-1])

    @functools.cached_property
    def labels(self) -> pd.DataFrame:
        """Each row's ``id``, ``work``, ``role`` and fingerprint."""
        names = ["id", "work", "role", FINGERPRINT]
        tables = [part.table.select([name for name in names if name in part.table.column_names]) for part in self.parts]
        empty = pd.DataFrame(columns=names, dtype="str")
        return pd.concat([empty, *(table.to_pandas() for table in tables)], ignore_index=True)

    @functools.cached_property
    def live(self) -> np.ndarray:
        return ~self.labels["id"].duplicated(keep="last").to_numpy()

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
        tables = [segment.table.take(own).to_pandas() for segment, own in self._split(rows)]
        return pd.concat(tables, ignore_index=True) if tables else self.labels[["id", FINGERPRINT]][:0]

    def columns(self) -> list[str]:
        return list(dict.fromkeys(column for part in self.parts for column in part.columns()))

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """One array for each of these rows, which are in order."""
        return [array for segment, own in self._split(rows) for array in segment.take(column, own)]

    def _split(self, rows: np.ndarray) -> Iterator[tuple[Segment, np.ndarray]]:
        shares = np.split(rows, rows.searchsorted(self.starts[1:]))
        for segment, start, own in zip(self.parts, self.starts, shares, strict=False):
            if len(own):
                yield segment, own - start
