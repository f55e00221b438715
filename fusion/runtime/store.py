"""Representations on disk, one file each, named by their input's content and their extractor's settings."""

import contextlib
import errno
import functools
import logging
import os
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from safetensors.numpy import load, save

from coverfuse.features.arrays import Arrays, digest, hash_file, pack_text, unpack_text
from coverfuse.io.atomic import replacing
from coverfuse.models.folders import user_path

_SMALL_FILE = 1 << 18  # bytes: hashing such a file is as quick as looking its hash up
_CTIME_IS_CREATION = sys.platform == "win32"  # elsewhere, it is the time of the last change, which no program can set
_SAMPLE = 1 << 16  # bytes
log = logging.getLogger(__name__)


def is_read_only(error: OSError) -> bool:
    """Return whether a write failed for lack of permission, or on a read-only disk."""
    return error.errno in (errno.EACCES, errno.EPERM, errno.EROFS)


@dataclass(frozen=True, init=False)
class Store:
    """An entry is a safetensors file's bytes and their 8-byte checksum. Any number of processes may share a store."""

    folder: Path

    def __init__(self, folder: str | Path | None = None):
        folder = folder or os.environ.get("COVERFUSE_STORE") or platformdirs.user_cache_dir("coverfuse")
        vars(self)["folder"] = user_path(folder) / "v1"

    def get(self, kind: str, key: str) -> Arrays | None:
        """Return an entry, or None if it is absent, unreadable or damaged."""
        try:
            data = self._path(kind, key).read_bytes()
        except OSError:
            return None
        return load(data[:-8]) if xxhash.xxh3_64_digest(data[:-8]) == data[-8:] else None

    def put(self, kind: str, key: str, arrays: Arrays) -> None:
        """Keep an entry. A read-only store keeps nothing, and says so once."""
        try:
            self._write(kind, key, arrays)
        except OSError as error:
            if not is_read_only(error):
                raise
            # Windows also refuses to replace an entry that another process has just written and is reading.
            if not os.path.exists(self._path(kind, key)):  # noqa: PTH110
                _warn_read_only(self.folder)

    def file_digest(self, path: str | Path) -> str:
        """Return the hash of a file's bytes. A large file is read again only once it has been touched."""
        if Path(path).stat().st_size < _SMALL_FILE:
            return hash_file(path)
        entry = self.get("files", _stamp(Path(path)))
        return self.fresh_file_digest(path) if entry is None else unpack_text(entry["digest"])

    def fresh_file_digest(self, path: str | Path) -> str:
        """Hash a file even if it has not been touched, as a failing disk can change it unnoticed."""
        stamp = _stamp(Path(path))
        file_hash = hash_file(path)
        with contextlib.suppress(OSError):  # the caller would take the store's error for one of the file
            self._write("files", stamp, {"digest": pack_text(file_hash)})
        return file_hash

    def content_digest(self, source: str | Path | np.ndarray) -> str:
        """Return the hash of a file, or of an array given in its place."""
        return digest(source) if isinstance(source, np.ndarray) else self.file_digest(source)

    def _write(self, kind: str, key: str, arrays: Arrays) -> None:
        data = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        with replacing(self._path(kind, key)) as path:
            path.write_bytes(data + xxhash.xxh3_64_digest(data))

    def _path(self, kind: str, key: str) -> Path:
        return self.folder.joinpath(kind, key[:2], key)


def _stamp(path: Path) -> str:
    """Return a key that changes when the file does, without reading all of it."""
    status = path.stat()
    facts = (str(path.resolve()), status.st_size, status.st_mtime_ns)
    if not _CTIME_IS_CREATION:
        return digest((*facts, status.st_ctime_ns))
    # Tag editors and copying tools can keep a file's size and modification time, so some of its bytes must tell.
    samples = []
    with path.open("rb") as file:
        for start in (0, status.st_size // 2, max(0, status.st_size - _SAMPLE)):
            file.seek(start)
            samples.append(xxhash.xxh3_64_hexdigest(file.read(_SAMPLE)))
    return digest((*facts, *samples))


@functools.cache
def _warn_read_only(folder: Path) -> None:
    log.warning("the store %s is read-only, so what is extracted now is not kept; --store names another", folder.parent)
