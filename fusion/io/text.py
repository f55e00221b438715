"""Text files: UTF-8, or UTF-16 with its mark, and compressed or not."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import webencodings

from coverfuse.errors import InputError, first_line

LARGEST_FILE = 8 << 30
_COMPRESSED = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd"}
_PIECE = 1 << 18  # bytes


def ending(path: Path) -> str:
    """Return a file's ending in lower case, ignoring that of its compression: ``.csv`` for ``a.CSV.gz``."""
    uncompressed = path.with_suffix("") if path.suffix in _COMPRESSED else path
    return uncompressed.suffix.lower()


def read_utf8(path: Path) -> bytes:
    """Read a text file as UTF-8 bytes, with no byte-order mark."""
    return b"".join(piece.encode() for piece in _pieces(path))


def read_text(path: Path, *, errors: str = "strict", largest: int = LARGEST_FILE) -> str:
    """Read a text file of up to ``largest`` bytes. With ``errors="replace"``, bytes that are not UTF-8 are U+FFFD."""
    return "".join(_pieces(path, errors, largest))


def read_lines(path: Path) -> list[str]:
    """Read a file's lines, trimmed, and without the empty ones."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def opening_lines(path: Path) -> list[str]:
    """Read the first few lines that are not empty, by which a format can be told."""
    opening = next(_pieces(path), "")
    return [line for line in opening.splitlines()[:200] if line.strip()]


def _pieces(path: Path, errors: str = "strict", largest: int = LARGEST_FILE) -> Iterator[str]:
    """Yield a file's text, a piece at a time."""
    try:
        with path.open("rb") as file, pa.input_stream(file, _COMPRESSED.get(path.suffix)) as stream:
            blocks = iter(lambda: stream.read(_PIECE), b"")
            pieces, _ = webencodings.iter_decode(blocks, "utf-8", errors)
            for number, piece in enumerate(pieces):
                if number * _PIECE > largest:
                    limit = f"{largest >> 30} GB" if largest >> 30 else f"{largest >> 20} MB"
                    raise InputError(f"{path}: larger than the limit of {limit}")
                yield piece
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({error.strerror or first_line(error)})") from error
