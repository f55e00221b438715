"""An index's files. Each is written once and memory-mapped, so only what a query touches is read."""

import json
import math
import uuid
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from coverfuse.features.collection import Arrays, Representation
from coverfuse.features.scorers import join_ragged
from coverfuse.io.atomic import replacing

_ARRAYS = pa.schema({"header": pa.string(), "data": pa.large_binary()})


def write_arrays(path: Path, arrays: Iterable[tuple[str, np.ndarray]]) -> None:
    """An Arrow file with a row for each array: its name, type and shape, and its bytes."""
    with replacing(path) as temporary, pa.ipc.new_file(str(temporary), _ARRAYS) as file:
        for name, array in arrays:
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


class Segment:
    """Some of an index's tracks: their table, their arrays end to end, and what they are searched by."""

    def __init__(self, folder: Path, name: str):
        self.name, self.table = name, _map_table(folder / f"{name}.tracks.arrow")
        self.arrays = read_arrays(folder / f"{name}.arrays.arrow")

    @classmethod
    def write(cls, folder: Path, tracks: pd.DataFrame, columns: Representation, searched: Arrays) -> "Segment":
        name, table = uuid.uuid4().hex, pa.Table.from_pandas(tracks, preserve_index=False)
        with replacing(folder / f"{name}.tracks.arrow") as path, pa.ipc.new_file(str(path), table.schema) as file:
            file.write(table)
        joined = (
            (f"{column}:{part}", array)
            for column, arrays in columns.items()
            for part, array in zip(("values", "starts"), join_ragged(arrays), strict=True)
        )
        write_arrays(folder / f"{name}.arrays.arrow", (pair for pairs in (joined, searched.items()) for pair in pairs))
        return cls(folder, name)

    def __len__(self) -> int:
        return len(self.table)

    def take(self, column: str, rows: np.ndarray) -> list[np.ndarray | None]:
        """These tracks' arrays in one column."""
        if f"{column}:values" not in self.arrays:
            return [None] * len(rows)
        values, starts = self.arrays[f"{column}:values"], self.arrays[f"{column}:starts"]
        spans = zip(starts[rows].tolist(), starts[rows + 1].tolist(), strict=True)
        return [values[start:end] if end > start else None for start, end in spans]
