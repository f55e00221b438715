"""The folder of a trained model or ranker: ``model.json`` says what it is and what it was trained on."""

import contextlib
import json
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverfuse.errors import InputError, first_line

if TYPE_CHECKING:
    from torch import nn

FORMAT = 2
MODEL_KINDS = ("phonemes", "chroma", "melody", "xcover", "titles", "pairs", "lyrics")  # what ``finetune`` makes
CARD = "model.json"
WEIGHTS = "model.safetensors"
WORK = ".unfinished"  # inside the folder: checkpoints, and a model while it is written
READY = f"{WORK}/ready"  # a model that is complete, but not yet in its place
_RETRY_SECONDS = (0.01, 0.03, 0.1, 0.3, 1.0)  # the waits between attempts to replace a file that is in use


class UnreadableCardError(InputError):
    """A folder's ``model.json`` is missing, or is no card."""


def user_path(name: str | os.PathLike[str]) -> Path:
    """Return the path with ``~`` expanded. ``Path.expanduser`` would fail on a name such as ``~song.mp3``."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def replace_file(source: Path, target: Path) -> None:
    """Rename ``source`` to ``target``, in place of any file of that name.

    Windows refuses while a reader or a virus scanner has either file open, so a refusal is retried for a moment.
    """
    for seconds in _RETRY_SECONDS:
        try:
            source.replace(target)
            return
        except PermissionError:
            time.sleep(seconds)
    source.replace(target)


def move_into_place(folder: Path) -> None:
    """Finish a save, by moving a complete model's files from ``READY`` into the folder, with the card last.

    Readers call this too, so a save that was killed halfway leaves no mix of two models.
    """
    ready = folder / READY
    if not ready.is_dir():
        return
    files: list[Path] = []
    subfolders: list[Path] = []
    for parent, _, names in os.walk(ready, topdown=False):
        files += [Path(parent, name) for name in names]
        subfolders.append(Path(parent))
    if ready / CARD in files:
        for file in sorted(files, key=lambda file: file == ready / CARD):
            target = folder / file.relative_to(ready)
            target.parent.mkdir(parents=True, exist_ok=True)
            with contextlib.suppress(FileNotFoundError):  # another process has moved it
                replace_file(file, target)
    for subfolder in subfolders:
        with contextlib.suppress(OSError):  # it is gone already, or it is not empty
            subfolder.rmdir()


def read_card(folder: Path, kind: str | None = None) -> dict[str, Any]:
    """Read the folder's ``model.json``, and check its format and, if one is given, its kind."""
    try:
        move_into_place(folder)
        card = json.loads((folder / CARD).read_bytes())
        version = int(card["format"])
        saved_kind = card["kind"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise UnreadableCardError(f"{folder} is not a folder that coverfuse trained: {first_line(error)}") from error
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, from a newer coverfuse: upgrade to read it")
    if kind not in (None, saved_kind):
        raise InputError(f"{folder} holds a model of the kind {saved_kind}, not {kind}")
    return dict(card)


def card_bytes(kind: str, **facts: Any) -> bytes:
    """Return the contents of a ``model.json`` of the current format."""
    return (json.dumps({"format": FORMAT, "kind": kind, **facts}) + "\n").encode()


def write_card(folder: Path, kind: str, **facts: Any) -> None:
    (folder / CARD).write_bytes(card_bytes(kind, **facts))


def save_weights(network: "nn.Module", folder: Path) -> None:
    """Write the weights, matrices in half precision."""
    from safetensors.torch import save

    weights = {name: w.half() if w.ndim > 1 else w for name, w in network.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save({name: w.cpu().contiguous() for name, w in weights.items()}))


def load_weights(network: "nn.Module", folder: Path, convert: Callable[[str, Any], Any] | None = None) -> None:
    """Fill the network from the folder, and put it in evaluation mode. ``convert`` takes a name and its weight."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        weights = load_file(folder / WEIGHTS)
        network.load_state_dict({name: convert(name, w) for name, w in weights.items()} if convert else weights)
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS} cannot be loaded: {first_line(error)}") from error
    network.eval()
