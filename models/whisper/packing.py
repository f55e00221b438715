"""Faster linear layers for x86 CPUs, for inference only."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

Packer = Callable[[Tensor, Tensor | None], nn.Module]


def fastest_packer(device: torch.device) -> Packer | None:
    """The kind of layer that suits this device, if any beats torch's own."""
    if device.type != "cpu" or torch.backends.quantized.engine not in ("x86", "fbgemm"):
        return None
    return Int8Linear if torch.cpu._is_vnni_supported() else HalfLinear


class Int8Linear(nn.Module):
    """Twice the speed of bfloat16 on a CPU with VNNI. Each row of the weights and of the input has its own scale."""

    def __init__(self, weight: Tensor, bias: Tensor | None):
        super().__init__()
        rounded, scales = _as_int8(weight.float())
        self.packed, self.scales = torch.ops.onednn.qlinear_prepack(rounded, None), scales[:, 0]
        self.zeros = torch.zeros(len(weight), dtype=torch.int64)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        rounded, scales = _as_int8(x.flatten(0, -2))
        unsigned = rounded.view(torch.uint8).bitwise_xor_(128)  # which is what the instructions take
        products = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self.packed, self.scales, self.zeros, None, 1.0, 0, x.dtype, "none", [], ""
        )
        products.mul_(scales)
        return (products if self.bias is None else products.add_(self.bias)).view(*x.shape[:-1], -1)


def _as_int8(rows: Tensor) -> tuple[Tensor, Tensor]:
    scales = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = scales.clamp_(min=1e-6) / 126  # 127 could round past the top in bfloat16
    return (rows / scales).round_().to(torch.int8), scales


class HalfLinear(nn.Module):
    """FBGEMM keeps the weights in half precision, as Whisper was published, and computes in float32.

    Nothing is lost, and the thin products of decoding run about three times as fast.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None):
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x.float(), self.packed).to(x.dtype)


def pack_layers(network: nn.Module, packer: Packer, *, keep: tuple[str, ...]) -> None:
    """Replace every linear layer but those whose names end as one of ``keep``."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and not name.endswith(keep):
            network.set_submodule(name, packer(layer.weight, layer.bias))
