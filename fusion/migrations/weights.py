"""Converts the designs and weights of older networks to the current format.

The networks call this module as they load, so it works on plain JSON and tensors, and imports nothing from the package.
Each function takes a model's card. It returns the fields of the network's ``Design``, and a function that converts one
weight, given its name, or None if the weights need no change.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch.nn import functional as F

Json = dict[str, Any]
ConvertWeight = Callable[[str, Tensor], Tensor]

# Format 1 did not record a network's design, which was always this.
_FORMAT_1_CHROMA_ENCODER = {
    "fine": 96,
    "coarse": 160,
    "blocks": 3,
    "patterns": 384,
    "projected": 128,
    "local": 24,
    "power": 1,
    "whitened": False,
}
_FORMAT_1_PHONE_HEAD = {"hop": 160, "pool": 2, "dilations": (1, 1, 2, 1)}
_NO_TALK_LOGIT = -10


def upgrade_chroma_encoder(card: Json) -> tuple[Json, ConvertWeight | None]:
    """Return a chroma encoder's design, and the conversion that its weights need."""
    if "design" in card:
        return card["design"], None
    return _FORMAT_1_CHROMA_ENCODER, _widen_to_all_keys


def upgrade_phone_head(card: Json) -> tuple[Json, ConvertWeight | None]:
    """Return a phone head's design, and the conversion that its weights need."""
    if "design" in card:
        return card["design"], None
    return _FORMAT_1_PHONE_HEAD, _add_talk_output


def _widen_to_all_keys(name: str, weight: Tensor) -> Tensor:
    """Pad a convolution over one key with zeros for the other eleven, which leaves its result the same."""
    is_convolution = weight.ndim == 2
    stays_on_one_key = name.startswith(("stem", "pooled"))
    if not is_convolution or stays_on_one_key:
        return weight
    return F.pad(weight, (0, 11 * weight.shape[1]))


def _add_talk_output(name: str, weight: Tensor) -> Tensor:
    """Give the output layer the logit for talk that format 1 lacked. It never detects any."""
    if name == "bias":
        return F.pad(weight, (0, 1), value=_NO_TALK_LOGIT)
    if name == "leave.weight":
        return F.pad(weight, (0, 0, 0, 1))
    return weight
