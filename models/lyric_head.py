"""The lyric head of Balluff et al. (2024): two dense layers and an embedding layer on frozen sentence vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from coverfuse.models.folders import load_weights


def new_head(width: int) -> nn.Module:
    dense = [nn.Linear(width, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 512), nn.ReLU()]
    return nn.Sequential(*dense, nn.Linear(512, 256))


@torch.no_grad()
def apply_head(folder: Path, vectors: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
    """The saved head's embedding of each sentence vector."""
    known = torch.tensor(np.stack([vector for vector in vectors if vector is not None])).float()
    head = new_head(known.shape[1])
    load_weights(head, folder)
    embedded = iter(head(known).numpy())
    return [None if vector is None else next(embedded) for vector in vectors]
