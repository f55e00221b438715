"""Faster linear layers for x86 CPUs that lack bfloat16.

FBGEMM keeps the weights in half precision and computes in float32. Whisper was published in half precision,
so nothing is lost, and the thin products of decoding run about three times as fast.
"""

import torch
from torch import Tensor, nn


def can_pack() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm")


class PackedLinear(nn.Module):
    """For inference only: it has no gradient."""

    def __init__(self, weight: Tensor, bias: Tensor | None):
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight, bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self.packed)


def pack_layers(network: nn.Module, *, keep: tuple[str, ...]) -> None:
    """Replace every linear layer but those whose names end as one of ``keep``."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and not name.endswith(keep):
            network.set_submodule(name, PackedLinear(layer.weight, layer.bias))
