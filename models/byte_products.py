"""Exact products of int8 matrices. With a CPU's VNNI instructions they are seven times as fast as in float32."""

import sys

import numpy as np


def has_fast_bytes(*, worth_importing: bool) -> bool:
    """Return whether ``byte_products`` can be ``fast``.

    That needs torch, which takes seconds to import. Unless the job is ``worth_importing`` it for, the answer is no
    while torch is not loaded.
    """
    if not worth_importing and "torch" not in sys.modules:
        return False
    from coverfuse.models.devices import has_vnni

    return has_vnni()


def byte_products(rows: np.ndarray, columns: np.ndarray, *, fast: bool) -> np.ndarray:
    """Return ``rows @ columns.T``. The whole numbers are int32 if ``fast``, and else float32."""
    if not fast:
        return rows.astype(np.float32) @ columns.astype(np.float32).T
    import torch

    from coverfuse.models.devices import share_cores

    share_cores()
    return torch._int_mm(torch.from_numpy(rows), torch.from_numpy(columns).T).numpy()
