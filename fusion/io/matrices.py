"""Other systems' square matrices: MIREX text, .npy, .npz and HDF5. Big ones stay on disk."""

import itertools
import re
import zipfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from coverfuse.errors import InputError, first_line, some

ARRAY_ENDINGS = (".npy", ".npz", ".h5", ".hdf5")
_ID_KEYS = ("ids", "id", "track_ids", "names")


@dataclass
class Matrix:
    """``values[i, j]`` compares ``queries[i]`` with ``candidates[j]``."""

    values: np.ndarray
    queries: list[str]
    candidates: list[str]
    hint: str  # a name that may say whether these are distances


def is_mirex(path: Path) -> bool:
    if not path.is_file() or path.suffix.lower() in (*ARRAY_ENDINGS, ".csv", ".parquet"):
        return False
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = [line for line in itertools.islice(file, 30) if line.strip()]
    return (
        len(lines) > 2
        and "\t" not in lines[0].strip()
        and bool(re.match(r"1\s+\S", lines[1]) and re.match(r"2\s+\S", lines[2]))
        and " Q0 " not in lines[1]
    )


def read_mirex(path: Path) -> Matrix:
    """A name line, ``index<TAB>path`` lines, a ``Q/R`` header, and a row of distances for each query."""
    names: dict[str, str] = {}
    header: list[str] = []
    queries, rows = [], []
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = ((number, line.strip()) for number, line in enumerate(file, 1) if line.strip())
        for number, line in itertools.islice(lines, 1, None):
            try:
                index, rest = line.split(maxsplit=1)
                if index.upper() == "Q/R":
                    header = [names[column] for column in rest.split()]
                elif not header:
                    names[index] = rest
                else:
                    queries.append(names[index])
                    rows.append(np.array(rest.split(), np.float32).reshape(len(header)))
            except KeyError as error:
                raise InputError(f"{path}, line {number}: no file is listed with the index {error}") from error
            except ValueError as error:
                raise InputError(f"{path}, line {number}: expected an index and {len(header) or 'a'} values") from error
    if not rows:
        raise InputError(f"{path}: a MIREX matrix needs a Q/R line and rows below it")
    return Matrix(np.stack(rows), queries, header, "distance")


def read_array(path: Path) -> tuple[np.ndarray, str, list[str] | None]:
    """The one array of numbers in a file, its key, and the ids in or beside the file if there are any."""
    try:
        arrays = _open_arrays(path)
        ids = next((arrays.pop(key)[:] for key in _ID_KEYS if key in arrays), None)
        usable = [key for key, array in arrays.items() if array.ndim >= 2 and array.dtype.kind in "fiu"]
        if "main" not in usable and len(usable) != 1:
            raise InputError(f"{path}: expected one matrix of numbers, and found {some(usable) or 'none'}")
        key = "main" if "main" in usable else usable[0]
        values = _mapped(path, arrays[key])
    except InputError:
        raise
    except (OSError, ValueError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: cannot be read as plain arrays ({first_line(error)})") from error
    names = _ids_beside(path) if ids is None else [i.decode() if isinstance(i, bytes) else str(i) for i in ids]
    if names is not None and len(names) != len(values):
        raise InputError(f"{path}: {len(values)} rows, but {len(names)} ids")
    return values, key, names


def _open_arrays(path: Path) -> dict[str, Any]:
    if path.suffix.lower() == ".npy":
        return {"": np.lib.format.open_memmap(path, mode="r")}
    if path.suffix.lower() == ".npz":
        with zipfile.ZipFile(path) as archive:
            return {Path(member.filename).stem: _npz_member(path, archive, member) for member in archive.infolist()}
    import h5py

    return {key: item for key, item in h5py.File(path).items() if isinstance(item, h5py.Dataset)}


def _npz_member(path: Path, archive: zipfile.ZipFile, member: zipfile.ZipInfo) -> np.ndarray:
    """``np.load`` cannot map a member, though one that is not compressed lies in the file as it is."""
    with archive.open(member) as file:
        if member.compress_type != zipfile.ZIP_STORED or np.lib.format.read_magic(file) != (1, 0):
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
    return array[:] if start is None else np.memmap(path, array.dtype, "r", start, array.shape)


def _ids_beside(path: Path) -> list[str] | None:
    stem = path.stem
    for name in (f"{stem}.ids", f"{stem}.ids.txt", f"{stem}_ids.txt", f"{stem}.txt", "ids.txt"):
        if path.with_name(name).exists():
            lines = path.with_name(name).read_text(encoding="utf-8-sig", errors="replace").splitlines()
            return [line.strip() for line in lines if line.strip()]
    return None
