"""Products of matrices of bytes, which are exact. With a CPU's VNNI instructions they are seven times as fast."""

import sys

import numpy as np


def has_fast_bytes(*, worth_importing: bool) -> bool:
    """Those instructions are reached through torch, which takes seconds to import."""
    if not worth_importing and "torch" not in sys.modules:
        return False
    import torch

    return bool(torch.cpu._is_vnni_supported() and torch.backends.mkldnn.is_available())


def byte_products(rows: np.ndarray, columns: np.ndarray, *, fast: bool) -> np.ndarray:
    """``rows @ columns.T``, as whole numbers that are int32 if ``fast``, and else float32."""
    if not fast:
        return rows.astype(np.float32) @ columns.astype(np.float32).T
    import torch

    from coverfuse.models.devices import share_cores

    share_cores()
    return torch._int_mm(torch.from_numpy(rows), torch.from_numpy(columns).T).numpy()
