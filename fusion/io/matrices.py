"""Other systems' square matrices: MIREX text, .npy, .npz and HDF5. Big ones stay on disk."""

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
_ID_KEYS = ("ids", "id", "track_ids", "names")
_MAPPED_FROM = 1 << 20  # bytes. Each map holds a file open, and a file may have an array for every track.


@dataclass
class Matrices:
    """``values[hint][i, j]`` compares ``queries[i]`` with ``candidates[j]``."""

    values: dict[str, np.ndarray]  # by a name that may say whether they are distances
    queries: list[str]
    candidates: list[str]


def is_mirex(path: Path) -> bool:
    if not path.is_file() or ending(path) in {*ARRAY_ENDINGS, *TABLE_ENDINGS} - {".tsv"}:
        return False
    lines = [line.strip() for line in opening_lines(path)]
    if len(lines) == 2 and lines[1] == "Q/R":
        raise EmptyTableError(f"{path}: it lists no files")
    listed = len(lines) > 2 and re.match(r"1\s+\S", lines[1]) and re.match(r"2\s+\S", lines[2])
    return bool(listed) and "\t" not in lines[0] and not re.match(r"1\s+Q?\d+\s+\S+\s+\d", lines[1])


def read_mirex(path: Path) -> Matrices:
    """A name line, ``index<TAB>path`` lines, a ``Q/R`` header, and a row of distances for each query."""
    names: dict[str, str] = {}
    header: list[str] = []
    queries, rows = [], []
    lines = ((number, line.strip()) for number, line in enumerate(read_text(path).splitlines(), 1) if line.strip())
    for number, line in itertools.islice(lines, 1, None):
        try:
            index, rest = line.split(maxsplit=1)
            if index.upper() == "Q/R":
                header = [names[column] for column in rest.split()]
            elif not header:
                names[index] = rest
            else:
                queries.append(names[index])
                rows.append(np.array(rest.split(), float).reshape(len(header)))
        except KeyError as error:
            raise InputError(f"{path}, line {number}: no file is listed with the index {error}") from error
        except ValueError as error:
            raise InputError(f"{path}, line {number}: expected an index and {len(header) or 'a'} values") from error
    if not rows:
        raise InputError(f"{path}: a MIREX matrix needs a Q/R line and rows below it")
    return Matrices({"distance": np.stack(rows)}, queries, header)


def read_arrays(path: Path) -> tuple[dict[str, np.ndarray], list[str] | None]:
    """A file's arrays of numbers by their key, and the ids in or beside the file if there are any."""
    try:
        arrays = _open_arrays(path)
        ids = next((arrays.pop(key)[:] for key in _ID_KEYS if key in arrays and arrays[key].dtype.kind != "f"), None)
        numbers = {key: _mapped(path, array) for key, array in arrays.items() if array.dtype.kind in "fiu"}
    except InputError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as plain arrays ({first_line(error)})") from error
    return numbers, _ids_beside(path) if ids is None else [i.decode() if isinstance(i, bytes) else str(i) for i in ids]


def _open_arrays(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        return {"": np.lib.format.open_memmap(path, mode="r")}
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            return {
                member.filename.removesuffix(".npy"): _npz_member(path, archive, member)
                for member in archive.infolist()
            }
    import h5py

    return {key: item for key, item in h5py.File(path).items() if isinstance(item, h5py.Dataset)}


def _npz_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """``np.load`` cannot map a member, though one that is not compressed lies in the file as it is."""
    with archive.open(member) as file:
        is_small = member.file_size < _MAPPED_FROM
        if is_small or member.compress_type != zipfile.ZIP_STORED or np.lib.format.read_magic(file) != (1, 0):
            file.seek(0)
            return np.lib.format.read_array(file, allow_pickle=False)
        shape, fortran, dtype = np.lib.format.read_array_header_1_0(file)
        if dtype.hasobject:
            raise InputError(f"{path}: {member.filename} is pickled; save it as plain numbers or strings")
        name_and_extra = np.fromfile(path, "<u2", 2, offset=member.header_offset + 26).sum()
        start = member.header_offset + 30 + int(name_and_extra) + file.tell()
    return np.memmap(path, dtype, "r", start, shape, "F" if fortran else "C")


def _mapped(path: Path, array: Any) -> np.ndarray:
    if isinstance(array, np.ndarray):
        return array
    start = array.id.get_offset()  # None for a chunked HDF5 data set
    return (
        array[()]
        if start is None or array.nbytes < _MAPPED_FROM
        else np.memmap(path, array.dtype, "r", start, array.shape)
    )


def _ids_beside(path: Path) -> list[str] | None:
    stem = path.stem
    for name in (f"{stem}.ids", f"{stem}.ids.txt", f"{stem}_ids.txt", f"{stem}.txt", "ids.txt"):
        if path.with_name(name).exists():
            return read_lines(path.with_name(name))
    return None
