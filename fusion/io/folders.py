"""Finding a user's files."""

import functools
import os
import re
import unicodedata
from collections.abc import Collection
from pathlib import Path

# What systems and programs leave among a user's files. Other names may start with a dot, as ".38 Special" does.
_LEFT_BY_PROGRAMS = re.compile(
    r"\._.*|\.[0-9a-f]{32}\.\w+|\.trash.*|\.pending-.*|\.syncthing\..*|\$recycle\.bin|__macosx|@eadir|\.spotlight-v100"
    r"|\.(appledouble|cache|dropbox\.cache|fseventsd|git|hg|ipynb_checkpoints|local|snapshots?|stversions|svn|sync"
    r"|temporaryitems|thumbnails|venv)",
    re.IGNORECASE,
)


def files_below(folder: Path, endings: Collection[str] | None = None) -> list[Path]:
    """In order of name. Links are followed, but no folder is entered twice."""
    files, seen = [], set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        is_new = (real := Path(parent).resolve()) not in seen
        seen.add(real)
        subfolders[:] = _users_own(subfolders) if is_new else []
        files += [Path(parent, name) for name in _users_own(names) if is_new]
    return [file for file in files if endings is None or file.suffix.lower() in endings]


def as_it_is_spelt(path: Path) -> Path:
    """The path, with accents composed as they are on the disk: a Mac writes them apart from their letters."""
    if str(path).isascii() or os.path.lexists(path):
        return path
    parent = as_it_is_spelt(path.parent)
    names = _names_in(parent, parent.stat().st_mtime_ns) if parent.is_dir() else {}
    return parent / names.get(composed(path.name), path.name)


def composed(text: str) -> str:
    return unicodedata.normalize("NFC", text)


@functools.lru_cache(maxsize=64)
def _names_in(folder: Path, _version: int) -> dict[str, str]:
    return {composed(file.name): file.name for file in folder.iterdir()}


def _users_own(names: list[str]) -> list[str]:
    return sorted(name for name in names if not _LEFT_BY_PROGRAMS.fullmatch(name))
