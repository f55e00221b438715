"""The folder of a trained model or ranker: ``model.json`` says what it is and what it was trained on."""

import contextlib
import json
import os
import shutil
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverfuse.errors import InputError, first_line

if TYPE_CHECKING:
    from torch import nn

FORMAT = 2
MODEL_KINDS = ("phonemes", "chroma", "xcover", "titles", "pairs", "lyrics")  # what ``finetune`` makes
CARD = "model.json"
WEIGHTS = "model.safetensors"
WORK = ".unfinished"  # inside the folder: checkpoints, and a model while it is written
READY = f"{WORK}/ready"  # a model that is complete, but not yet in its place


def user_path(name: str | os.PathLike[str]) -> Path:
    """With ``~`` expanded. ``Path.expanduser`` would fail on a name such as ``~song.mp3``."""
    return Path(os.path.expanduser(name))  # noqa: PTH111


def move_into_place(folder: Path) -> None:
    """Finish a save. Readers do so too, so a save that was killed halfway leaves no mix of two models."""
    with contextlib.suppress(FileNotFoundError):  # another process is doing the same
        for file in sorted((folder / READY).rglob("*"), key=lambda file: file.name == CARD):
            if file.is_file():
                target = folder / file.relative_to(folder / READY)
                target.parent.mkdir(parents=True, exist_ok=True)
                file.replace(target)
        if (folder / READY).exists():
            shutil.rmtree(folder / READY)


def read_card(folder: Path, kind: str | None = None) -> dict[str, Any]:
    """The folder's ``model.json``, checked for its format and, if given, its kind."""
    try:
        move_into_place(folder)
        card = json.loads((folder / CARD).read_bytes())
        version, found = int(card["format"]), card["kind"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a folder that coverfuse trained: {first_line(error)}") from error
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, from a newer coverfuse: upgrade to read it")
    if kind not in (None, found):
        raise InputError(f"{folder} holds a model of the kind {found}, not {kind}")
    return dict(card)


def write_card(folder: Path, kind: str, **facts: Any) -> None:
    (folder / CARD).write_text(json.dumps({"format": FORMAT, "kind": kind, **facts}) + "\n", encoding="utf-8")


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
