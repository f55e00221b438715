"""Named arrays in one Arrow file, which is memory-mapped, so that only what is touched is read."""

import contextlib
import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa

from coverfuse.features.arrays import Arrays
from coverfuse.io.atomic import replacing

Places = dict[str, list]  # by name: an array's type, its shape, and where in the file it starts
_ARRAYS = pa.schema({"header": pa.string(), "data": pa.large_binary()})


@contextlib.contextmanager
def writing_arrow(path: Path, schema: pa.Schema) -> Iterator[pa.ipc.RecordBatchFileWriter]:
    """Yield a writer of an Arrow file, which appears at ``path`` once it is whole and on the disk."""
    # Given a path, Arrow's writer would leave the file open, and Windows cannot rename an open file.
    with (
        replacing(path, durable=True) as temporary,
        pa.OSFile(str(temporary), "wb") as file,
        pa.ipc.new_file(file, schema) as writer,
    ):
        yield writer


def write_arrays(path: Path, arrays: Arrays) -> None:
    """Write a row for each array: a header with its name, type and shape, and then its bytes."""
    with writing_arrow(path, _ARRAYS) as writer:
        for name, array in arrays.items():
            header = json.dumps([name, np.lib.format.dtype_to_descr(array.dtype), array.shape])
            data = pa.py_buffer(np.ascontiguousarray(array).reshape(-1).view(np.uint8))
            offsets = pa.py_buffer(np.array([0, data.size], np.int64))
            cell = pa.Array.from_buffers(pa.large_binary(), 1, [None, offsets, data])
            writer.write(pa.record_batch([pa.array([header]), cell], schema=_ARRAYS))


def places_in(path: Path) -> Places:
    """Read where each array lies in a file that ``write_arrays`` wrote."""
    contents = map_file(path)
    places = {}
    for row in pa.ipc.open_file(contents).read_all().to_batches():
        name, dtype, shape = json.loads(row["header"][0].as_py())
        data = row["data"].buffers()[-1]
        places[name] = [dtype, shape, data.address - contents.address if data else 0]
    return places


def read_arrays(path: Path, places: Places | None = None) -> Arrays:
    """Map a file's arrays into memory.

    With ``places`` that were kept elsewhere, a damaged file gives what is left, and zeros for what is cut off.
    """
    data: Any = map_file(path) if path.exists() or not places else b""
    arrays = {}
    for name, (description, shape, start) in (places or places_in(path)).items():
        dtype = np.lib.format.descr_to_dtype(description)
        count = math.prod(shape)
        end = start + dtype.itemsize * count
        if len(data) < end:
            data = bytes(data).ljust(2 * end, b"\0")  # with room to spare, so that it is seldom copied again
        arrays[name] = np.frombuffer(data, dtype, count, start).reshape(shape)
    return arrays


def map_table(path: Path) -> pa.Table:
    """Map an Arrow file's table into memory."""
    return pa.ipc.open_file(map_file(path)).read_all()


def map_file(path: Path) -> pa.Buffer:
    """Map a file into memory. It stays mapped for as long as anything refers to the buffer."""
    with pa.memory_map(str(path)) as file:
        return file.read_buffer()
