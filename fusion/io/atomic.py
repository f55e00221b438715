"""Writing so that a crash or a full disk never leaves an output half-written."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from coverfuse.errors import InputError
from coverfuse.models.folders import CARD

WORK = ".unfinished"  # inside a model's folder: checkpoints, and files about to be moved into place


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


def check_model_folder(folder: Path) -> None:
    """Refuse, before the work starts, a folder where a model's files could overwrite something else."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; a model is saved as a folder")
    if folder.exists() and not (folder / CARD).exists() and not (folder / WORK).exists() and any(folder.iterdir()):
        raise InputError(f"{folder} is not empty and holds no model of ours: choose another folder")


@contextlib.contextmanager
def writing_model(folder: Path) -> Iterator[Path]:
    """An empty folder to write a model in. Its files move into ``folder`` once the block has succeeded."""
    check_model_folder(folder)
    staging = folder / WORK / uuid.uuid4().hex
    staging.mkdir(parents=True)
    try:
        yield staging
        for file in sorted(staging.rglob("*"), key=lambda file: file.name == CARD):
            if file.is_file():
                target = folder / file.relative_to(staging)
                target.parent.mkdir(exist_ok=True)
                file.replace(target)
    finally:
        shutil.rmtree(staging)
    shutil.rmtree(folder / WORK)
