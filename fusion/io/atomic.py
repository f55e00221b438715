"""Writing so that a crash or a full disk never leaves an output half-written."""

import contextlib
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from pathlib import Path

from coverfuse.errors import InputError
from coverfuse.models.folders import CARD, READY, WORK, move_into_place, read_card, replace_file

TEMPORARY = re.compile(r"\.[0-9a-f]{32}(\.\w+)?")  # the names that ``replacing`` makes
_CHECKPOINT = "checkpoint.pt"
# What we keep in a model's ``WORK`` folder: checkpoints, and prepared inputs and staged models, named by digests.
_WORK_ENTRY = re.compile(rf"checkpoint\.(pt|partial)|[0-9a-f]{{32}}(\.npy)?|{TEMPORARY.pattern}")
_UNCHECKPOINTED_KINDS = ("ranker", "index")


@contextlib.contextmanager
def replacing(path: Path, *, durable: bool = False) -> Iterator[Path]:
    """Yield a temporary path beside ``path``, which takes its place once the block has succeeded.

    The block must close the file, since Windows cannot rename an open one. A ``durable`` file is flushed to the disk
    before it is renamed, so that it outlasts a power cut.
    """
    temporary = path.with_name(f".{uuid.uuid4().hex}{path.suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield temporary
        if durable:
            with temporary.open("r+b") as file:
                os.fsync(file.fileno())
        replace_file(temporary, path)
    except OSError as error:
        raise OSError(error.errno, os.strerror(error.errno) if error.errno else str(error), str(path)) from error
    finally:
        with contextlib.suppress(OSError):  # it has been renamed, or was never made
            temporary.unlink()


def check_model_folder(folder: Path, kind: str) -> None:
    """Refuse, before the work starts, a folder where a model's files could overwrite something else."""
    if folder.is_file():
        raise InputError(f"{folder} is a file; a model is saved as a folder")
    move_into_place(folder)
    if (folder / CARD).exists():
        read_card(folder, kind)
    elif folder.exists() and any(entry.name != WORK for entry in folder.iterdir()) and not _work_entries(folder):
        raise InputError(f"{folder} is not empty and holds no model of ours: choose another folder")
    if kind in _UNCHECKPOINTED_KINDS and (folder / WORK / _CHECKPOINT).exists():
        raise InputError(f"{folder} holds the checkpoint of an unfinished training: choose another folder")


@contextlib.contextmanager
def writing_model(folder: Path, kind: str) -> Iterator[Path]:
    """Yield an empty folder to write a model in. Its files move into ``folder`` once the block has succeeded."""
    check_model_folder(folder, kind)
    staging = folder / WORK / uuid.uuid4().hex
    staging.mkdir(parents=True)
    try:
        yield staging
        replace_file(staging, folder / READY)
    finally:
        shutil.rmtree(staging, ignore_errors=True)
    move_into_place(folder)
    _delete_work(folder)


def _work_entries(folder: Path) -> list[Path]:
    """Return the files and folders that we put in a model's ``WORK`` folder."""
    return [entry for entry in (folder / WORK).glob("*") if _WORK_ENTRY.fullmatch(entry.name)]


def _delete_work(folder: Path) -> None:
    """Delete what training left in the ``WORK`` folder, and the folder too unless someone keeps other files there."""
    for entry in _work_entries(folder):
        with contextlib.suppress(OSError):  # the model is saved, so a file that is still in use may stay
            if entry.is_dir():
                shutil.rmtree(entry)
            else:
                entry.unlink()
    with contextlib.suppress(OSError):
        (folder / WORK).rmdir()
