"""Text files: UTF-8, or UTF-16 with its mark, and compressed or not."""

from collections.abc import Iterator
from pathlib import Path

import pyarrow as pa
import webencodings

from coverfuse.errors import InputError, first_line

LARGEST_FILE = 8 << 30
_COMPRESSED = (".gz", ".bz2", ".zst")
_PIECE = 1 << 18


def ending(path: Path) -> str:
    """In lower case, and apart from compression."""
    return (path.with_suffix("") if path.suffix in _COMPRESSED else path).suffix.lower()


def read_utf8(path: Path) -> bytes:
    return b"".join(piece.encode() for piece in _pieces(path))


def read_text(path: Path) -> str:
    return "".join(_pieces(path))


def read_lines(path: Path) -> list[str]:
    """Trimmed, and without the empty ones."""
    return [line.strip() for line in read_text(path).splitlines() if line.strip()]


def opening_lines(path: Path) -> list[str]:
    """The first few that are not empty, by which a format is told."""
    return [line for line in next(_pieces(path), "").splitlines()[:200] if line.strip()]


def _pieces(path: Path) -> Iterator[str]:
    try:
        with pa.input_stream(path) as stream:
            pieces, _ = webencodings.iter_decode(iter(lambda: stream.read(_PIECE), b""), "utf-8", "strict")
            for number, piece in enumerate(pieces):
                if number * _PIECE > LARGEST_FILE:
                    raise InputError(f"{path}: larger than the limit of {LARGEST_FILE >> 30} GB")
                yield piece
    except UnicodeDecodeError as error:
        raise InputError(f"{path}: not UTF-8 text; save it with the UTF-8 encoding") from error
    except OSError as error:
        raise InputError(f"{path}: cannot be read ({first_line(error)})") from error
