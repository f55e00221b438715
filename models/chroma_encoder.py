"""A chroma encoder for which the key does not matter.

Its convolutions run along time and round the circle of 12 keys (a group convolution, Cohen and Welling 2016), so
transposing the input only rotates the output along its key axis. Two tracks are compared at the best of the 12
rotations. That is exactly key-invariant, and unlike pooling over keys it also tells their OTI.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.devices import mixed_precision, pick_device, share_cores
from coverfuse.models.folders import load_weights, read_card
from coverfuse.models.layers import Matrix

ROTATIONS = (torch.arange(12)[:, None] + torch.arange(12)) % 12
_DILATIONS = (1, 2, 2, 1)


@dataclass(frozen=True)
class Design:
    """Channels for each key, and so on. A model's card records it."""

    fine: int = 48
    coarse: int = 96
    blocks: int = 4
    patterns: int = 256
    projected: int = 128
    local: int = 24
    power: int = 2  # of the generalised mean over time
    whitened: bool = True  # whether the track embedding is the whitened patterns, and the projection only trains them


_FORMAT_1 = Design(fine=96, coarse=160, blocks=3, patterns=384, power=1, whitened=False)


def standardise(chroma: np.ndarray) -> np.ndarray:
    """Remove what differs most between chroma recipes: each frame's level and floor, and the contrast."""
    chroma = chroma / (chroma.max(1, keepdims=True) + 1e-6)
    chroma = chroma - chroma.mean(1, keepdims=True)
    return (chroma / (chroma.std() + 1e-3)).astype(np.float32)


def _cyclic_transforms() -> tuple[Tensor, Tensor]:
    """Matrices into and out of 17 planes, whose plain products make a cyclic convolution of length 12.

    The planes are the Fourier transform's: two real frequencies, and three for each complex one (Gauss's trick).
    """
    keys = np.arange(12)
    forward = [np.ones(12), (-1.0) ** keys]
    back = [plane / 12 for plane in forward]
    for frequency in range(1, 6):
        cos, sin = np.cos(np.pi * frequency * keys / 6), np.sin(np.pi * frequency * keys / 6)
        forward += [cos, sin, cos + sin]
        back += [(cos - sin) / 6, -(cos + sin) / 6, sin / 6]
    return torch.tensor(np.array(forward)).float(), torch.tensor(np.array(back).T).float()


_INTO_PLANES, _OUT_OF_PLANES = _cyclic_transforms()


class KeyConv(Matrix):
    """A convolution of (12, batch, time, channels) along time, and across all keys unless it has ``one_key``."""

    def __init__(
        self, inputs: int, outputs: int, width: int = 1, *, stride: int = 1, dilation: int = 1, one_key: bool = False
    ):
        super().__init__(outputs, (1 if one_key else 12) * width * inputs)
        self.width, self.stride, self.dilation, self.one_key = width, stride, dilation, one_key
        self._kept: tuple[int, Tensor] | None = None

    def forward(self, x: Tensor) -> Tensor:
        if self.one_key:
            return F.linear(self._taps(x), self.weight)
        planes = self._taps((_INTO_PLANES.to(x.device) @ x.flatten(1)).view(17, *x.shape[1:]))
        products = torch.bmm(planes.flatten(1, 2), self._weight_planes())
        return (_OUT_OF_PLANES.to(x.device) @ products.flatten(1)).view(12, *planes.shape[1:3], -1)

    def _taps(self, x: Tensor) -> Tensor:
        """Each frame's neighbours, side by side."""
        if self.width == 1:
            return x
        frames, reach = x.shape[2], self.dilation * (self.width // 2)
        x = F.pad(x, (0, 0, reach, reach))
        return torch.cat(
            [x[:, :, start : start + frames : self.stride] for start in range(0, 2 * reach + 1, self.dilation)], 3
        )

    def _weight_planes(self) -> Tensor:
        """For a single track they would cost as much as the convolution, so inference keeps them."""
        if torch.is_grad_enabled() or self._kept is None or self._kept[0] != self.weight._version:
            by_key = self.weight.view(len(self.weight), 12, -1).permute(1, 2, 0)
            planes = (_INTO_PLANES.to(by_key.device) @ by_key.flatten(1)).view(17, *by_key.shape[1:])
            self._kept = None if torch.is_grad_enabled() else (self.weight._version, planes)
            return planes
        return self._kept[1]


class _Norm(nn.BatchNorm1d):
    """Batch normalisation of the last axis."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view(input.shape)


def _block(convolution: KeyConv) -> nn.Module:
    return nn.Sequential(convolution, _Norm(len(convolution.weight)), nn.ReLU())


class ChromaEncoder(nn.Module):
    """Standardised chroma (batch, time, 12) to unit-length embeddings.

    Returns one for the track, (batch, 12, channels), and one for every fourth frame, (batch, time / 4, 12, local).
    """

    def __init__(self, design: Design):
        super().__init__()
        self.design, fine, coarse = design, design.fine, design.coarse
        self.stem = _block(KeyConv(12, fine, 5, stride=2, one_key=True))
        self.fine = _block(KeyConv(fine, fine, 3))
        self.reduce = _block(KeyConv(fine, coarse, 3, stride=2))
        self.coarse = nn.ModuleList(_block(KeyConv(coarse, coarse, 3, dilation=d)) for d in _DILATIONS[: design.blocks])
        self.local = KeyConv(coarse, design.local)
        self.patterns = _block(KeyConv(coarse, design.patterns))
        projection = KeyConv(design.patterns, design.projected, one_key=True)
        self.pooled = nn.Sequential(_Norm(design.patterns, affine=False), nn.Dropout(0.1), projection)
        self.whitening = KeyConv(design.patterns, design.patterns).requires_grad_(False) if design.whitened else None
        if self.whitening:
            self.whitening.weight.copy_(torch.eye(*self.whitening.weight.shape))

    def forward(self, chroma: Tensor) -> tuple[Tensor, Tensor]:
        x = self.stem(chroma[:, :, ROTATIONS].permute(2, 0, 1, 3))
        x = self.reduce(x + self.fine(x))
        for block in self.coarse:
            x = x + block(x)
        # The square root keeps a pattern that repeats all through a song from drowning the others.
        means = (self.patterns(x) ** self.design.power).mean(2, keepdim=True).float()
        roots = (means + 1e-2).sqrt()
        whole = self.pooled(roots) if self.training or not self.whitening else self.whitening(self.pooled[0](roots))
        return _unit(whole[:, :, 0].transpose(0, 1)), _unit(self.local(x).permute(1, 2, 0, 3))


def _unit(x: Tensor) -> Tensor:
    """Centre over keys, so that what all keys share cannot match, and scale to length 1."""
    x = x.contiguous().float()
    return F.normalize((x - x.mean(-2, keepdim=True)).flatten(-2), dim=-1).view(x.shape)


def rotated_cosines(queries: Tensor, candidates: Tensor) -> Tensor:
    """Cosines (queries, candidates, 12) of track embeddings at every rotation of the candidates."""
    return torch.einsum("qkd,crkd->qcr", queries, candidates[:, ROTATIONS])


def load_encoder(folder: Path, device: str) -> ChromaEncoder:
    card = read_card(folder)
    encoder = ChromaEncoder(Design(**card["design"]) if "design" in card else _FORMAT_1)
    load_weights(encoder, folder, None if "design" in card else _across_keys)
    return encoder.to(pick_device(device))


def _across_keys(name: str, weight: Tensor) -> Tensor:
    """Format 1's convolutions saw one key each. With zeros for the other eleven, ours compute the same."""
    return (
        F.pad(weight, (0, 11 * weight.shape[1]))
        if weight.ndim == 2 and not name.startswith(("stem", "pooled"))
        else weight
    )


@torch.no_grad()
def embed(encoder: ChromaEncoder, tracks: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Each track's embeddings, compactly: ``whole`` in half precision, ``local`` as bytes of length 400."""
    device, results = next(encoder.parameters()).device, {}
    with mixed_precision(device):
        for number in np.argsort([len(chroma) for chroma in tracks]):  # equal lengths reuse their kernels
            share_cores()
            whole, local = encoder(torch.from_numpy(standardise(tracks[number]))[None].to(device))
            results[number] = {
                "whole": whole[0].half().cpu().numpy(),
                "local": (local[0] * 400).round().clamp(-127, 127).to(torch.int8).contiguous().cpu().numpy(),
            }
    return [results[number] for number in range(len(tracks))]
