"""Where networks run, and in which precision."""

import torch

from coverfuse.errors import InputError, first_line
from coverfuse.models import cores

_THREADS = torch.get_num_threads()
# Once glibc has freed a block this large, it keeps smaller ones for reuse, and a network is spared their page faults.
torch.empty(31 << 20, dtype=torch.uint8)


def share_cores() -> None:
    """Have torch use this thread's share of the cores, until the thread is no longer ``cores.busy``."""
    count = cores.share(_THREADS, lambda: torch.set_num_threads(_THREADS))
    if count and count != torch.get_num_threads():
        torch.set_num_threads(count)


def pick_device(name: str = "auto") -> torch.device:
    """CUDA or MPS if there is one, else the CPU; or the device that is named."""
    if name == "auto":
        name = "cuda" if torch.cuda.is_available() else "mps" if torch.backends.mps.is_available() else "cpu"
    try:
        return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used: {first_line(error)}") from error


def has_bfloat16(device: torch.device) -> bool:
    """Whether the device computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def inference_dtype(device: torch.device) -> torch.dtype:
    """The fastest precision that is safe for inference."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """A context in which float32 weights compute in bfloat16, where that is faster."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
