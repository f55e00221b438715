"""The folder of a trained model or ranker: ``model.json`` says what it is and what it was trained on."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

from coverfuse.errors import InputError, first_line

if TYPE_CHECKING:
    from torch import nn

FORMAT = 1
CARD = "model.json"
WEIGHTS = "model.safetensors"


def read_card(folder: Path, kind: str | None = None) -> dict[str, Any]:
    """The folder's ``model.json``, checked for its format and, if given, its kind."""
    try:
        card = json.loads((folder / CARD).read_bytes())
        version, found = int(card["format"]), card["kind"]
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{folder} is not a folder that coverfuse trained: {first_line(error)}") from error
    if version > FORMAT:
        raise InputError(f"{folder} has format {version}, from a newer coverfuse: upgrade to read it")
    if kind not in (None, found):
        raise InputError(f"{folder} holds a {found} model, not a {kind}")
    return dict(card)


def write_card(folder: Path, kind: str, **facts: Any) -> None:
    (folder / CARD).write_text(json.dumps({"format": FORMAT, "kind": kind, **facts}) + "\n", encoding="utf-8")


def save_weights(network: "nn.Module", folder: Path) -> None:
    """Write the weights, matrices in half precision."""
    from safetensors.torch import save

    weights = {name: w.half() if w.ndim > 1 else w for name, w in network.state_dict().items()}
    (folder / WEIGHTS).write_bytes(save({name: w.cpu().contiguous() for name, w in weights.items()}))


def load_weights(network: "nn.Module", folder: Path) -> None:
    """Fill the network from the folder, and put it in evaluation mode."""
    from safetensors import SafetensorError
    from safetensors.torch import load_file

    try:
        network.load_state_dict(load_file(folder / WEIGHTS))
    except (OSError, RuntimeError, SafetensorError) as error:
        raise InputError(f"{folder / WEIGHTS} cannot be loaded: {first_line(error)}") from error
    network.eval()
