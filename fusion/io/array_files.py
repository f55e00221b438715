"""Named arrays in one Arrow file, which is memory-mapped, so that only what is touched is read."""

import json
import math
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from coverfuse.features.arrays import Arrays
from coverfuse.io.atomic import replacing

Places = dict[str, list]  # by name: an array's type, its shape, and where in the file it starts
_ARRAYS = pa.schema({"header": pa.string(), "data": pa.large_binary()})


def write_arrays(path: Path, arrays: Arrays) -> None:
    """A row for each array: its name, type and shape, and its bytes."""
    with replacing(path) as temporary, pa.ipc.new_file(str(temporary), _ARRAYS) as file:
        for name, array in arrays.items():
            header = json.dumps([name, np.lib.format.dtype_to_descr(array.dtype), array.shape])
            data = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            cell = pa.Array.from_buffers(pa.large_binary(), 1, [None, pa.py_buffer(np.array([0, data.size])), data])
            file.write(pa.record_batch([pa.array([header]), cell], schema=_ARRAYS))


def places_in(path: Path) -> Places:
    whole, places = map_file(path), {}
    for row in pa.ipc.open_file(whole).read_all().to_batches():
        name, kind, shape = json.loads(row["header"][0].as_py())
        data = row["data"].buffers()[-1]
        places[name] = [kind, shape, data.address - whole.address if data else 0]
    return places


def read_arrays(path: Path, places: Places | None = None) -> Arrays:
    """With ``places`` that were kept elsewhere, a damaged file gives what is left, and zeros for what is cut off."""
    data: Any = map_file(path) if path.exists() or not places else b""
    arrays = {}
    for name, (written, shape, start) in (places or places_in(path)).items():
        kind, count = np.lib.format.descr_to_dtype(written), math.prod(shape)
        if len(data) < (end := start + kind.itemsize * count):
            data = bytes(data).ljust(2 * end, b"\0")
        arrays[name] = np.frombuffer(data, kind, count, start).reshape(shape)
    return arrays


def map_file(path: Path) -> pa.Buffer:
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()
