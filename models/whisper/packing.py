"""Faster linear layers for x86 CPUs, for inference only."""

from collections.abc import Callable

import torch
from torch import Tensor, nn

from coverfuse.models.devices import has_vnni

Packer = Callable[[Tensor, Tensor | None], nn.Module]  # from a weight and a bias to a layer


def fastest_packer(device: torch.device) -> Packer | None:
    """Return the class of linear layer that is fastest on this device, or None if that is ``nn.Linear``.

    The instruction set is what tells x86 from ARM: on Linux ARM, some releases of torch call their quantised engine
    "x86" too (pytorch issue 177254). Each operator is looked for, as torch is retiring its quantisation.
    """
    if device.type != "cpu" or torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"):
        return None
    if has_vnni() and hasattr(torch.ops.onednn, "qlinear_pointwise"):
        return Int8Linear
    if hasattr(torch.ops.quantized, "linear_dynamic_fp16") and torch.backends.quantized.engine in ("x86", "fbgemm"):
        return HalfLinear
    return None


class Int8Linear(nn.Module):
    """A linear layer in int8. Each row of the weight and of the input has a separate scale.

    On a CPU with VNNI it has twice the speed of bfloat16.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None):
        super().__init__()
        quantised, scales = _quantise_rows(weight.float())
        self.packed = torch.ops.onednn.qlinear_prepack(quantised, None)
        self.scales = scales[:, 0]
        self.zero_points = torch.zeros(len(weight), dtype=torch.int64)
        self.bias = None if bias is None else nn.Parameter(bias, requires_grad=False)

    def forward(self, x: Tensor) -> Tensor:
        quantised, input_scales = _quantise_rows(x.flatten(0, -2))
        unsigned = quantised.view(torch.uint8).bitwise_xor_(128)  # adds 128, as the instructions take unsigned inputs
        # The arguments: the input, weight and output, each with a scale and a zero point; no bias, and no activation.
        products = torch.ops.onednn.qlinear_pointwise(
            unsigned, 1.0, 128, self.packed, self.scales, self.zero_points, None, 1.0, 0, x.dtype, "none", [], ""
        )
        products.mul_(input_scales)
        if self.bias is not None:
            products.add_(self.bias)
        return products.view(*x.shape[:-1], -1)


def _quantise_rows(rows: Tensor) -> tuple[Tensor, Tensor]:
    """Return the rows as int8, and the scale (rows, 1) that turns each back."""
    magnitudes = torch.maximum(rows.amax(1, keepdim=True), -rows.amin(1, keepdim=True))
    scales = magnitudes.clamp_(min=1e-6) / 126  # 127 could round past the top in bfloat16
    return (rows / scales).round_().to(torch.int8), scales


class HalfLinear(nn.Module):
    """A linear layer on FBGEMM that keeps its weight in float16, as Whisper was published, and computes in float32.

    Nothing is lost, and the thin products of decoding run about three times as fast.
    """

    def __init__(self, weight: Tensor, bias: Tensor | None):
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(weight.float(), None if bias is None else bias.float())

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x.float(), self.packed).to(x.dtype)


def pack_layers(network: nn.Module, packer: Packer, *, keep: tuple[str, ...]) -> None:
    """Replace each linear layer with the packer's, unless its name ends with one of ``keep``."""
    for name, layer in list(network.named_modules()):
        if isinstance(layer, nn.Linear) and not name.endswith(keep):
            network.set_submodule(name, packer(layer.weight, layer.bias))
