"""Representations on disk, one file each, named by their input's content and their extractor's settings."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import platformdirs
import xxhash
from safetensors.numpy import load, save

from coverfuse.features.arrays import Arrays, digest, hash_file, pack_text, unpack_text
from coverfuse.io.atomic import replacing
from coverfuse.models.folders import user_path


@dataclass(frozen=True, init=False)
class Store:
    """An entry is a safetensors file's bytes and their 8-byte checksum. Any number of processes may share it."""

    folder: Path

    def __init__(self, folder: str | Path | None = None):
        folder = folder or os.environ.get("COVERFUSE_STORE") or platformdirs.user_cache_dir("coverfuse")
        vars(self)["folder"] = user_path(folder) / "v1"

    def get(self, kind: str, key: str) -> Arrays | None:
        """The entry, or None if it is absent or damaged."""
        try:
            data = self._path(kind, key).read_bytes()
        except FileNotFoundError:
            return None
        return load(data[:-8]) if xxhash.xxh3_64_digest(data[:-8]) == data[-8:] else None

    def put(self, kind: str, key: str, arrays: Arrays) -> None:
        data = save({name: np.ascontiguousarray(array) for name, array in arrays.items()})
        with replacing(self._path(kind, key)) as path:
            path.write_bytes(data + xxhash.xxh3_64_digest(data))

    def file_digest(self, path: str | Path) -> str:
        """The hash of a file's bytes. A large file is read again only once it has been touched."""
        status = Path(path).stat()
        if status.st_size < 1 << 18:
            return hash_file(path)
        key = _stamp(path, status)
        if (known := self.get("files", key)) is None:
            self.put("files", key, known := {"digest": pack_text(hash_file(path))})
        return unpack_text(known["digest"])

    def read_again(self, files: Iterable[Path]) -> None:
        """Hash them anew: a failing disk changes a file without touching it."""
        for file in files:
            self.put("files", _stamp(file, file.stat()), {"digest": pack_text(hash_file(file))})

    def content_digest(self, source: str | Path | np.ndarray) -> str:
        """The hash of a file, or of an array given in its place."""
        return digest(source) if isinstance(source, np.ndarray) else self.file_digest(source)

    def _path(self, kind: str, key: str) -> Path:
        return self.folder.joinpath(kind, key[:2], key)


def _stamp(path: str | Path, status: os.stat_result) -> str:
    return digest((str(Path(path).resolve()), status.st_size, status.st_mtime_ns, status.st_ctime_ns))
