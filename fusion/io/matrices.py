"""Readers of other systems' score matrices: MIREX text, .npy, .npz and HDF5. Large arrays stay on disk."""

import itertools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coverfuse.errors import EmptyTableError, InputError, first_line
from coverfuse.io.tables import TABLE_ENDINGS
from coverfuse.io.text import ending, opening_lines, read_lines, read_text

ARRAY_ENDINGS = (".npy", ".npz", ".h5", ".hdf5")
_NON_MIREX_ENDINGS = {*ARRAY_ENDINGS, *TABLE_ENDINGS} - {".tsv"}  # a MIREX matrix has tabs, so it may be called .tsv
_ID_KEYS = ("ids", "id", "track_ids", "names")  # under which a file may hold its tracks' ids, in order of preference
# Smaller arrays are read into memory: each memory map holds a file open, and a file may have an array for every track.
_MIN_MAPPED_BYTES = 1 << 20
_ZIP_HEADER_BYTES = 30  # the fixed part of a ZIP member's local header; its name and its extra field follow
_ZIP_LENGTHS_OFFSET = 26  # where that header has the lengths of those two, as 16-bit integers


@dataclass
class Matrices:
    """Score matrices of the same tracks: ``values[hint][i, j]`` compares ``queries[i]`` with ``candidates[j]``."""

    values: dict[str, np.ndarray]  # by hint, which is a name that may say whether they are distances
    queries: list[str]
    candidates: list[str]


def is_mirex(path: Path) -> bool:
    """Check whether a file starts as a MIREX distance matrix does: with a name, then files numbered 1 and 2."""
    if not path.is_file() or ending(path) in _NON_MIREX_ENDINGS:
        return False
    lines = [line.strip() for line in opening_lines(path)]
    if len(lines) == 2 and lines[1] == "Q/R":
        raise EmptyTableError(f"{path}: it lists no files")
    lists_files = len(lines) > 2 and re.match(r"1\s+\S", lines[1]) and re.match(r"2\s+\S", lines[2])
    if not lists_files:
        return False
    # The rows of a table, or of a TREC file, may start with 1 and 2 as well.
    is_table = "\t" in lines[0]
    is_trec = re.match(r"1\s+Q?\d+\s+\S+\s+\d", lines[1])
    return not is_table and not is_trec


def read_mirex(path: Path) -> Matrices:
    """Read a MIREX matrix: a name, ``index<TAB>path`` lines, a ``Q/R`` header, and each query's row of distances."""
    name_by_index: dict[str, str] = {}
    candidates: list[str] = []
    queries = []
    rows = []
    lines = ((number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip())
    for number, line in itertools.islice(lines, 1, None):
        try:
            index, rest = line.split(maxsplit=1)
            if index.upper() == "Q/R":
                candidates = [name_by_index[column] for column in rest.split()]
            elif not candidates:
                name_by_index[index] = rest
            else:
                queries.append(name_by_index[index])
                rows.append(np.array(rest.split(), float).reshape(len(candidates)))
        except KeyError as error:
            raise InputError(f"{path}, line {number}: no file is listed with the index {error}") from error
        except ValueError as error:
            raise InputError(f"{path}, line {number}: expected an index and {len(candidates) or 'a'} values") from error
    if not rows:
        raise InputError(f"{path}: a MIREX matrix needs a Q/R line and rows below it")
    return Matrices({"distance": np.stack(rows)}, queries, candidates)


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], list[str] | None]:
    """Read a file's numeric arrays by key, and the track ids that are in or beside the file (None without any)."""
    try:
        arrays = _open_arrays(path)
        ids = _pop_ids(arrays)
        numeric = {key: _as_ndarray(path, array) for key, array in arrays.items() if array.dtype.kind in "fiu"}
    except InputError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as plain arrays ({first_line(error)})") from error
    if ids is None:
        return numeric, _read_ids_beside(path)
    return numeric, [name.decode() if isinstance(name, bytes) else str(name) for name in ids]


def _open_arrays(path: Path) -> dict[str, Any]:
    """Open a file's arrays, or its HDF5 data sets, by key. The one array of a .npy file has an empty key."""
    if path.suffix.lower() == ".npy":
        return {"": np.lib.format.open_memmap(path, mode="r")}
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            return {
                member.filename.removesuffix(".npy"): _open_npz_member(path, archive, member)
                for member in archive.infolist()
            }
    import h5py

    return {key: item for key, item in h5py.File(path).items() if isinstance(item, h5py.Dataset)}


def _pop_ids(arrays: dict[str, Any]) -> np.ndarray | None:
    """Remove the array of track ids from ``arrays`` and return it, if there is one."""
    for key in _ID_KEYS:
        if key in arrays and arrays[key].dtype.kind != "f":
            return arrays.pop(key)[:]
    return None


def _open_npz_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """Memory-map a large, uncompressed member of a .npz file, and read any other into memory.

    ``np.load`` cannot map a member, though one that is not compressed lies in the file as it is.
    """
    with archive.open(member) as file:
        is_small = member.file_size < _MIN_MAPPED_BYTES
        is_compressed = member.compress_type != zipfile.ZIP_STORED
        if is_small or is_compressed or np.lib.format.read_magic(file) != (1, 0):
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
        shape, is_fortran_order, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            raise InputError(f"{path}: {member.filename} is pickled; save it as plain numbers or strings")
        field_lengths = np.fromfile(path, "<u2", count=2, offset=member.header_offset + _ZIP_LENGTHS_OFFSET)
        member_start = member.header_offset + _ZIP_HEADER_BYTES + int(field_lengths.sum())
        data_start = member_start + file.tell()
    return np.memmap(path, dtype, mode="r", offset=data_start, shape=shape, order="F" if is_fortran_order else "C")


def _as_ndarray(path: Path, array: Any) -> np.ndarray:
    """Turn an HDF5 data set into an array, which is memory-mapped if it is large and lies in one piece."""
    if isinstance(array, np.ndarray):
        return array
    data_start = array.id.get_offset()  # None for a chunked data set
    if data_start is None or array.nbytes < _MIN_MAPPED_BYTES:
        return array[()]
    return np.memmap(path, array.dtype, mode="r", offset=data_start, shape=array.shape)


def _read_ids_beside(path: Path) -> list[str] | None:
    """Read track ids, one a line, from a text file with a usual name in the same folder. Return None without one."""
    stem = path.stem
    for name in (f"{stem}.ids", f"{stem}.ids.txt", f"{stem}_ids.txt", f"{stem}.txt", "ids.txt"):
        if path.with_name(name).exists():
            return read_lines(path.with_name(name))
    return None
