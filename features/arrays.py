"""Arrays are all that the store and an index hold: their types, their hashes, and text packed into them."""

import hashlib
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import xxhash

Arrays = dict[str, np.ndarray]  # one track's, by name
Representation = dict[str, list[np.ndarray | None]]  # by name, an array for each track that has one


def digest(item: Any) -> str:
    """A 128-bit hash of text or an array."""
    if isinstance(item, np.ndarray):
        return xxhash.xxh3_128_hexdigest(f"{item.dtype}{item.shape}".encode() + item.tobytes())
    return xxhash.xxh3_128_hexdigest(str(item).encode(errors="surrogatepass"))


def hash_file(path: str | Path) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def pack_text(text: str) -> np.ndarray:
    return np.frombuffer(text.encode(), np.uint8)


def unpack_text(array: np.ndarray | None) -> str:
    return "" if array is None else array.tobytes().decode()


def presence(arrays: Sequence[np.ndarray | None]) -> np.ndarray:
    return lengths(arrays) > 0


def join_ragged(arrays: Sequence[np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
    """Arrays end to end, as kernels take them, and where each starts (with the end of the last)."""
    filled = [array for array in arrays if array is not None and len(array)]
    return np.concatenate(filled or [np.zeros(0)]), np.append(0, lengths(arrays).cumsum())


def lengths(arrays: Sequence[np.ndarray | None]) -> np.ndarray:
    return np.array([0 if array is None else len(array) for array in arrays], int)


def last_times(times: Sequence[np.ndarray | None]) -> np.ndarray:
    """Each track's latest; 0 if it has none."""
    return np.array([0 if own is None else own.max(initial=0) for own in times])
