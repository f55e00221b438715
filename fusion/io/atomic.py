"""Writing so that a crash or a full disk never leaves an output half-written."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from coverfuse.errors import InputError
from coverfuse.models.folders import CARD, READY, WORK, move_into_place, read_card

LOCK = ".coverfuse-lock"  # inside an index's folder: writers take turns


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary path beside ``path``, which takes its place once the block has succeeded."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    try:
        yield temporary
        temporary.replace(path)
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno) if error.errno else str(error), str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def check_model_folder(folder: Path, kind: str) -> None:
    """Refuse, before the work starts, a folder where a model's files could overwrite something else."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; a model is saved as a folder")
    if folder.exists() and not any((folder / name).exists() for name in (CARD, WORK, LOCK)) and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty and holds no model of ours: choose another folder")
    if (folder / CARD).exists():
        read_card(folder, kind)


@contextlib.contextmanager
def writing_model(folder: Path, kind: str) -> Iterator[Path]:
    """An empty folder to write a model in. Its files move into ``folder`` once the block has succeeded."""
    check_model_folder(folder, kind)
    move_into_place(folder)
    staging = folder / WORK / uuid.uuid4().hex
    staging.mkdir(parents=True)
    try:
        yield staging
        staging.rename(folder / READY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    move_into_place(folder)
    shutil.rmtree(folder / WORK, ignore_errors=True)
