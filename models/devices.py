"""Where networks run: the device, its precision, its memory, and how threads share it."""

import contextlib
import threading

import torch

from coverfuse.errors import InputError, first_line
from coverfuse.models import cores

_ALL_THREADS = torch.get_num_threads()
_ACCELERATOR_LOCK = threading.RLock()
# The part of an accelerator's memory that one batch may fill. On a cluster, up to eight processes share a GPU, and
# their batches then leave half of it for their weights.
_BATCH_SHARE = 1 / 16
_ACTIVATIONS_PER_LAYER = 16  # arrays as large as its input that a transformer layer holds at once, with some to spare

# Once glibc has freed a block this large, it keeps smaller ones for reuse, which spares a network their page faults.
torch.empty(31 << 20, dtype=torch.uint8)


def pick_device(name: str = "auto") -> torch.device:
    """Return the named device. "auto" is CUDA or MPS if there is one, and else the CPU."""
    if name == "auto":
        name = _best_device_name()
    try:
        with exclusive(torch.device(name)):
            return torch.empty(0, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(f"device {name!r} cannot be used: {first_line(error)}") from error


def _best_device_name() -> str:
    if torch.cuda.is_available():
        return "cuda"
    return "mps" if torch.backends.mps.is_available() else "cpu"


def exclusive(device: torch.device) -> contextlib.AbstractContextManager:
    """Return a context in which no other thread uses the accelerator. For the CPU it does nothing.

    Code that may run on worker threads holds it for all its work on the device, from the first ``.to(device)``, of
    weights too, to the last ``.cpu()``::

        with exclusive(device):
            embeddings = network(inputs.to(device)).cpu()

    It may be nested. Wait for no other lock or thread inside it.

    MPS kills the process when two threads use it at once (pytorch issue 197805). On CUDA, threads share one queue of
    kernels anyway, and taking turns keeps one batch in memory instead of one for each thread.
    """
    return _ACCELERATOR_LOCK if _is_accelerator(device) else contextlib.nullcontext()


def _is_accelerator(device: torch.device) -> bool:
    return device.type != "cpu"


def share_cores() -> None:
    """Limit torch to this thread's share of the cores, until the thread leaves ``cores.busy``."""
    thread_count = cores.share(_ALL_THREADS, lambda: torch.set_num_threads(_ALL_THREADS))
    if thread_count and thread_count != torch.get_num_threads():
        torch.set_num_threads(thread_count)


def device_memory(device: torch.device) -> int | None:
    """Return the bytes that a CUDA or MPS device can hold, and None for any other device."""
    if device.type == "cuda":
        return torch.cuda.get_device_properties(device).total_memory
    if device.type == "mps":
        return torch.mps.recommended_max_memory()
    return None


def batch_size(device: torch.device, item_bytes: int, largest: int) -> int:
    """Return how many items to run at once, from 1 to ``largest``, if each needs ``item_bytes`` of the device's memory.

    It goes by all of the memory, not by what is free, so that a result does not depend on what else is running.
    """
    memory = device_memory(device)
    if memory is None:
        return largest
    fitting = int(memory * _BATCH_SHARE) // item_bytes
    return max(1, min(fitting, largest))


def transformer_bytes(positions: int, width: int, heads: int, dtype: torch.dtype) -> int:
    """Estimate the memory that a transformer needs for inference on one sequence, besides its weights."""
    activations = _ACTIVATIONS_PER_LAYER * positions * width
    attention = 2 * heads * positions**2  # scores and their softmax, on a device with no fused kernel
    return (activations + attention) * dtype.itemsize


def has_vnni() -> bool:
    """Return whether torch can multiply bytes with an x86 CPU's AVX-512 VNNI instructions."""
    return bool(torch.cpu._is_vnni_supported() and torch.backends.mkldnn.is_available())


def has_bfloat16(device: torch.device) -> bool:
    """Return whether the device computes in bfloat16 natively. Emulating it is slower than float32."""
    if device.type == "cuda":
        with torch.cuda.device(device):
            return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return bool(torch.cpu._is_avx512_bf16_supported() and torch.backends.mkldnn.is_available())
    return False


def inference_dtype(device: torch.device) -> torch.dtype:
    """Return the fastest precision that is safe for inference."""
    if device.type != "cpu":
        return torch.float16
    return torch.bfloat16 if has_bfloat16(device) else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    """Return a context in which float32 weights compute in bfloat16, where that is faster."""
    return torch.autocast(device.type, torch.bfloat16, enabled=has_bfloat16(device))
