"""The lyric head of Balluff et al. (2024): two dense layers and an embedding layer on frozen sentence vectors."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import nn

from coverfuse.models.folders import load_weights


def new_head(width: int) -> nn.Module:
    """Return an untrained head for sentence vectors of this width."""
    dense = [nn.Linear(width, 512), nn.ReLU(), nn.Dropout(0.1), nn.Linear(512, 512), nn.ReLU()]
    return nn.Sequential(*dense, nn.Linear(512, 256))


@torch.no_grad()
def apply_head(folder: Path, vectors: Sequence[np.ndarray | None]) -> list[np.ndarray | None]:
    """Embed each sentence vector with the head that is saved in ``folder``, on the CPU. None stays None."""
    present = [vector for vector in vectors if vector is not None]
    inputs = torch.tensor(np.stack(present)).float()
    head = new_head(inputs.shape[1])
    load_weights(head, folder)
    embeddings = iter(head(inputs).numpy())
    return [None if vector is None else next(embeddings) for vector in vectors]
