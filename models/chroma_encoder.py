"""A chroma encoder for which the key does not matter.

The same convolutions run over all 12 transpositions, so transposing the input only rotates the output
along its key axis. Two tracks are compared at the best of the 12 rotations. That is exactly
key-invariant, and unlike pooling over keys it also tells the transposition between them.
"""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.devices import mixed_precision, pick_device
from coverfuse.models.folders import load_weights
from coverfuse.models.layers import TimeConv, conv_block

ROTATIONS = (torch.arange(12)[:, None] + torch.arange(12)) % 12


def standardise(chroma: np.ndarray) -> np.ndarray:
    """Remove what differs most between chroma recipes: each frame's level and floor, and the contrast."""
    chroma = chroma / (chroma.max(1, keepdims=True) + 1e-6)
    chroma = chroma - chroma.mean(1, keepdims=True)
    return (chroma / (chroma.std() + 1e-3)).astype(np.float32)


class ChromaEncoder(nn.Module):
    """Standardised chroma (batch, time, 12) to unit-length embeddings.

    Returns one for the track, (batch, 12, 128), and one for every fourth frame, (batch, time / 4, 12, 24).
    """

    def __init__(self) -> None:
        super().__init__()
        self.stem = conv_block(12, 96, 5, stride=2)
        self.fine = conv_block(96, 96, 3)
        self.reduce = conv_block(96, 160, 3, stride=2)
        self.coarse = nn.ModuleList(conv_block(160, 160, 3, dilation=step) for step in (1, 2, 2))
        self.local = TimeConv(160, 24)
        self.patterns = conv_block(160, 384, 1)
        self.pooled = nn.Sequential(nn.BatchNorm2d(384, affine=False), nn.Dropout(0.1), TimeConv(384, 128))

    def forward(self, chroma: Tensor) -> tuple[Tensor, Tensor]:
        x = chroma[:, :, ROTATIONS].permute(0, 3, 2, 1).contiguous(memory_format=torch.channels_last)
        x = self.stem(x)
        x = self.reduce(x + self.fine(x))
        for block in self.coarse:
            x = x + block(x)
        # The square root keeps a pattern that repeats all through a song from drowning the others.
        pooled = (F.avg_pool2d(self.patterns(x), (1, x.shape[3])).float() + 1e-2).sqrt()
        whole = self.pooled(pooled)[..., 0].transpose(1, 2)
        return _unit(whole), _unit(self.local(x).permute(0, 2, 3, 1).transpose(1, 2))


def _unit(x: Tensor) -> Tensor:
    """Centre over keys, so that what all keys share cannot match, and scale to length 1."""
    x = x.float()
    return F.normalize((x - x.mean(-2, keepdim=True)).flatten(-2), dim=-1).view(x.shape)


def rotated_cosines(queries: Tensor, candidates: Tensor) -> Tensor:
    """Cosines (queries, candidates, 12) of track embeddings at every rotation of the candidates."""
    return torch.einsum("qkd,crkd->qcr", queries, candidates[:, ROTATIONS])


def load_encoder(folder: Path, device: str) -> ChromaEncoder:
    encoder = ChromaEncoder()
    load_weights(encoder, folder)
    return encoder.to(pick_device(device))


@torch.no_grad()
def embed(encoder: ChromaEncoder, tracks: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Each track's embeddings, compactly: ``whole`` in half precision, ``local`` as bytes of length 400."""
    device, results = next(encoder.parameters()).device, {}
    with mixed_precision(device):
        for number in np.argsort([len(chroma) for chroma in tracks]):  # equal lengths reuse their kernels
            whole, local = encoder(torch.from_numpy(standardise(tracks[number]))[None].to(device))
            results[number] = {
                "whole": whole[0].half().cpu().numpy(),
                "local": (local[0] * 400).round().clamp(-127, 127).to(torch.int8).contiguous().cpu().numpy(),
            }
    return [results[number] for number in range(len(tracks))]
