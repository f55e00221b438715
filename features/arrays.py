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
    """Return a 128-bit hash, in hexadecimal, of an array or of any other item's text."""
    if isinstance(item, np.ndarray):
        return xxhash.xxh3_128_hexdigest(f"{item.dtype}{item.shape}".encode() + item.tobytes())
    return xxhash.xxh3_128_hexdigest(str(item).encode(errors="surrogatepass"))


def hash_file(path: str | Path) -> str:
    """Return a 128-bit hash, in hexadecimal, of a file's contents."""
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()  # type: ignore[arg-type]


def pack_text(text: str) -> np.ndarray:
    """Encode text as an array of UTF-8 bytes."""
    return np.frombuffer(text.encode(), np.uint8)


def unpack_text(array: np.ndarray | None) -> str:
    """Decode an array from ``pack_text``. None gives an empty text."""
    return "" if array is None else array.tobytes().decode()


def presence(arrays: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return, for each track, whether it has an array that is not empty."""
    return lengths(arrays) > 0


def join_ragged(arrays: Sequence[np.ndarray | None]) -> tuple[np.ndarray, np.ndarray]:
    """Concatenate the tracks' arrays for a kernel. Track ``i`` is then ``joined[starts[i] : starts[i + 1]]``."""
    non_empty = [array for array in arrays if array is not None and len(array)]
    joined = np.concatenate(non_empty or [np.zeros(0)])
    starts = np.append(0, lengths(arrays).cumsum())
    return joined, starts


def lengths(arrays: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return the length of each track's array; 0 if it has none."""
    return np.array([0 if array is None else len(array) for array in arrays], int)


def last_times(times: Sequence[np.ndarray | None]) -> np.ndarray:
    """Return the latest of each track's times; 0 if it has none."""
    return np.array([0 if track is None else track.max(initial=0) for track in times])
