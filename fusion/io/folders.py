"""Finding a user's files."""

import functools
import os
import re
import unicodedata
import warnings
from collections.abc import Collection
from pathlib import Path

from coverfuse.errors import SkippedFileWarning
from coverfuse.models.folders import user_path

# What systems and programs leave among a user's files. Other names may start with a dot, as ".38 Special" does.
_LEFT_BY_PROGRAMS = re.compile(
    r"\._.*|\.[0-9a-f]{32}\.\w+|\.trash.*|\.pending-.*|\.syncthing\..*|\$recycle\.bin|__macosx|@eadir|\.spotlight-v100"
    r"|system volume information|[#@]recycle"
    r"|\.(appledouble|cache|dropbox\.cache|fseventsd|git|hg|ipynb_checkpoints|local|snapshots?|stversions|svn|sync"
    r"|temporaryitems|thumbnails|venv)",
    re.IGNORECASE,
)


def files_below(folder: Path, endings: Collection[str] | None = None) -> list[Path]:
    """List the files in a folder and its subfolders, in order of name; if given, only those with these endings.

    Links are followed, but no folder is entered twice.
    """
    files: list[Path] = []
    visited: set[Path] = set()
    for parent, subfolders, names in os.walk(folder, onerror=_warn_of_folder, followlinks=True):
        real_parent = Path(parent).resolve()
        if real_parent in visited:
            subfolders.clear()
            continue
        visited.add(real_parent)
        subfolders[:] = _without_leftovers(subfolders)
        files += [Path(parent, name) for name in _without_leftovers(names)]
    return [file for file in files if endings is None or file.suffix.lower() in endings]


def find_file(name: str, folder: Path, *, any_case: bool = False) -> Path:
    """Return the path that a table or a playlist in ``folder`` means by ``name``. The file need not exist.

    The name may have been written on another system: with backslashes, as on Windows, or with accents apart from
    their letters, as on a Mac. With ``any_case``, its letters may be in another case too, which both of those allow.
    """
    if "\\" in name and not os.path.lexists(folder / name):
        name = name.replace("\\", "/")
    return _as_on_disk(without_parent_steps(folder / user_path(name)), any_case)


def without_parent_steps(path: Path) -> Path:
    """Return the path with no ``..`` in it, so that a file has one spelling. Links after the last such step stay."""
    if ".." not in path.parts:
        return path
    end = len(path.parts) - path.parts[::-1].index("..")
    return Path(*path.parts[:end]).resolve().joinpath(*path.parts[end:])


def composed(text: str) -> str:
    """Return the text with each accent joined to its letter."""
    return unicodedata.normalize("NFC", text)


def _as_on_disk(path: Path, any_case: bool) -> Path:
    """Return the path with each of its names spelt as its folder has it."""
    has_one_spelling = str(path).isascii() and not any_case
    if has_one_spelling or path.parent == path or os.path.lexists(path):
        return path
    parent = _as_on_disk(path.parent, any_case)
    try:
        names = _names_in(parent, any_case, parent.stat().st_mtime_ns)
    except (OSError, ValueError):  # whoever opens the file will name the cause
        names = {}
    return parent / names.get(_comparable(path.name, any_case), path.name)


@functools.lru_cache(maxsize=64)
def _names_in(folder: Path, any_case: bool, _modified: int) -> dict[str, str]:
    """Return a folder's names by their comparable form. Its time of change only keeps the cache fresh."""
    return {_comparable(file.name, any_case): file.name for file in sorted(folder.iterdir())}


def _comparable(name: str, any_case: bool) -> str:
    return composed(name).casefold() if any_case else composed(name)


def _without_leftovers(names: list[str]) -> list[str]:
    return sorted(name for name in names if not _LEFT_BY_PROGRAMS.fullmatch(name))


def _warn_of_folder(error: OSError) -> None:
    if isinstance(error, PermissionError):
        warnings.warn(f"skipped {error.filename}: {error.strerror}", SkippedFileWarning, stacklevel=2)
