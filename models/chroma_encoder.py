"""A chroma encoder for which the key does not matter.

Its convolutions run along time and round the circle of 12 keys (a group convolution, Cohen and Welling 2016), so
transposing the input only rotates the output along its key axis. Two tracks are compared at the best of the 12
rotations. That is exactly key-invariant, and unlike pooling over keys it also gives the transposition between them.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.migrations.weights import upgrade_chroma_encoder
from coverfuse.models.devices import exclusive, mixed_precision, pick_device, share_cores
from coverfuse.models.folders import load_weights, read_card
from coverfuse.models.layers import Matrix

ROTATIONS = (torch.arange(12)[:, None] + torch.arange(12)) % 12  # row r lists the keys, starting from key r
_DILATIONS = (1, 2, 2, 1)  # of the coarse blocks
_PLANES = 17  # see _cyclic_transforms
_INT8_LENGTH = 400  # the length of a local embedding once it is stored as int8


@dataclass(frozen=True)
class Design:
    """The encoder's sizes, which a model's card records. Channels are counted for each key."""

    fine: int = 48  # channels at half the input's frame rate
    coarse: int = 96  # channels at a quarter of it
    blocks: int = 4  # residual blocks at the coarse rate
    patterns: int = 256  # channels that are pooled over time
    projected: int = 128  # channels of the pooled patterns' projection
    local: int = 24  # channels of a local embedding
    power: int = 2  # of the generalised mean over time
    whitened: bool = True  # whether the track embedding is the whitened patterns, and the projection only trains them


def standardise(chroma: np.ndarray) -> np.ndarray:
    """Remove what differs most between chroma extractors: each frame's level and floor, and the contrast."""
    chroma = chroma / (chroma.max(1, keepdims=True) + 1e-6)
    chroma = chroma - chroma.mean(1, keepdims=True)
    return (chroma / (chroma.std() + 1e-3)).astype(np.float32)


def _cyclic_transforms() -> tuple[Tensor, Tensor]:
    """Return the matrices (17, 12) and (12, 17) that turn a cyclic convolution of length 12 into 17 plain products.

    The 17 planes come from the Fourier transform: one for each of its two real frequencies, and three for each of its
    five complex ones, since a complex product can be made of three real ones (Gauss's trick).
    """
    keys = np.arange(12)
    forward = [np.ones(12), (-1.0) ** keys]
    inverse = [plane / 12 for plane in forward]
    for frequency in range(1, 6):
        angles = np.pi * frequency * keys / 6
        cos, sin = np.cos(angles), np.sin(angles)
        forward += [cos, sin, cos + sin]
        inverse += [(cos - sin) / 6, -(cos + sin) / 6, sin / 6]
    return torch.tensor(np.array(forward)).float(), torch.tensor(np.array(inverse).T).float()


_INTO_PLANES, _OUT_OF_PLANES = _cyclic_transforms()


def _to_planes(by_key: Tensor) -> Tensor:
    """Transform the first axis from 12 keys to 17 planes."""
    planes = _INTO_PLANES.to(by_key.device) @ by_key.flatten(1)
    return planes.view(_PLANES, *by_key.shape[1:])


class KeyConv(Matrix):
    """A convolution of (12, batch, time, channels) along time, and across all keys unless it has ``one_key``."""

    def __init__(
        self, inputs: int, outputs: int, width: int = 1, *, stride: int = 1, dilation: int = 1, one_key: bool = False
    ):
        keys = 1 if one_key else 12
        super().__init__(outputs, keys * width * inputs)
        self.width = width
        self.stride = stride
        self.dilation = dilation
        self.one_key = one_key
        self._cached_planes: tuple[int, Tensor] | None = None  # the weight's version, and its planes

    def forward(self, x: Tensor) -> Tensor:
        if self.one_key:
            return F.linear(self._stack_neighbours(x), self.weight)
        planes = self._stack_neighbours(_to_planes(x))
        products = torch.bmm(planes.flatten(1, 2), self._weight_planes())
        by_key = _OUT_OF_PLANES.to(x.device) @ products.flatten(1)
        return by_key.view(12, *planes.shape[1:3], -1)

    def _stack_neighbours(self, x: Tensor) -> Tensor:
        """For each output frame, put the input frames under the kernel side by side on the channel axis."""
        if self.width == 1:
            return x
        frames = x.shape[2]
        reach = self.dilation * (self.width // 2)
        padded = F.pad(x, (0, 0, reach, reach))
        offsets = range(0, 2 * reach + 1, self.dilation)
        return torch.cat([padded[:, :, offset : offset + frames : self.stride] for offset in offsets], 3)

    def _weight_planes(self) -> Tensor:
        """Return the weight as (17, inputs, outputs).

        For a single track the transform costs as much as the convolution, so inference caches it.
        """
        is_training = torch.is_grad_enabled()
        cached = self._cached_planes
        if not is_training and cached is not None and cached[0] == self.weight._version:
            return cached[1]
        planes = _to_planes(self.weight.view(len(self.weight), 12, -1).permute(1, 2, 0))
        self._cached_planes = None if is_training else (self.weight._version, planes)
        return planes


class _Norm(nn.BatchNorm1d):
    """Batch normalisation of the last axis."""

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view(input.shape)


def _block(convolution: KeyConv) -> nn.Module:
    return nn.Sequential(convolution, _Norm(len(convolution.weight)), nn.ReLU())


class ChromaEncoder(nn.Module):
    """Maps standardised chroma (batch, time, 12) to unit-length embeddings.

    Returns one for the track, (batch, 12, channels), and one for every fourth frame, (batch, time / 4, 12, local).
    """

    def __init__(self, design: Design):
        super().__init__()
        self.design = design
        fine, coarse = design.fine, design.coarse
        self.stem = _block(KeyConv(12, fine, 5, stride=2, one_key=True))
        self.fine = _block(KeyConv(fine, fine, 3))
        self.reduce = _block(KeyConv(fine, coarse, 3, stride=2))
        self.coarse = nn.ModuleList(
            _block(KeyConv(coarse, coarse, 3, dilation=dilation)) for dilation in _DILATIONS[: design.blocks]
        )
        self.local = KeyConv(coarse, design.local)
        self.patterns = _block(KeyConv(coarse, design.patterns))
        projection = KeyConv(design.patterns, design.projected, one_key=True)
        self.pooled = nn.Sequential(_Norm(design.patterns, affine=False), nn.Dropout(0.1), projection)
        self.whitening = KeyConv(design.patterns, design.patterns).requires_grad_(False) if design.whitened else None
        if self.whitening is not None:  # it is fitted after training, and is the identity until then
            self.whitening.weight.copy_(torch.eye(*self.whitening.weight.shape))

    def forward(self, chroma: Tensor) -> tuple[Tensor, Tensor]:
        in_every_key = chroma[:, :, ROTATIONS].permute(2, 0, 1, 3)
        x = self.stem(in_every_key)
        x = self.reduce(x + self.fine(x))
        for block in self.coarse:
            x = x + block(x)
        whole = _unit_length(self._pool(x)[:, :, 0].transpose(0, 1))
        local = _unit_length(self.local(x).permute(1, 2, 0, 3))
        return whole, local

    def _pool(self, x: Tensor) -> Tensor:
        """Pool the frames into the track embedding, (12, batch, 1, channels)."""
        means = (self.patterns(x) ** self.design.power).mean(2, keepdim=True).float()
        # The square root keeps a pattern that repeats all through a song from drowning the others.
        roots = (means + 1e-2).sqrt()
        if self.training or self.whitening is None:
            return self.pooled(roots)
        normalisation = self.pooled[0]
        return self.whitening(normalisation(roots))


def _unit_length(x: Tensor) -> Tensor:
    """Centre (..., 12, channels) over keys, so that what all keys share cannot match, and scale it to length 1."""
    x = x.contiguous().float()
    centred = x - x.mean(-2, keepdim=True)
    return F.normalize(centred.flatten(-2), dim=-1).view(x.shape)


def rotated_cosines(queries: Tensor, candidates: Tensor) -> Tensor:
    """Return the cosines (queries, candidates, 12) of track embeddings at every rotation of the candidates."""
    return torch.einsum("qkd,crkd->qcr", queries, candidates[:, ROTATIONS])


def load_encoder(folder: Path, device: str) -> ChromaEncoder:
    """Load the encoder that is saved in ``folder``, ready for inference."""
    design, convert_weight = upgrade_chroma_encoder(read_card(folder))
    encoder = ChromaEncoder(Design(**design))
    load_weights(encoder, folder, convert_weight)
    chosen_device = pick_device(device)
    with exclusive(chosen_device):
        return encoder.to(chosen_device)


@torch.no_grad()
def embed(encoder: ChromaEncoder, tracks: Sequence[np.ndarray]) -> list[dict[str, np.ndarray]]:
    """Embed each track's chroma (frames, 12), compactly: ``whole`` in float16, and ``local`` in int8, of length 400."""
    device = next(encoder.parameters()).device
    by_length = np.argsort([len(chroma) for chroma in tracks])  # tracks of equal length reuse their kernels
    embeddings = {}
    with exclusive(device), mixed_precision(device):
        for number in by_length:
            share_cores()
            chroma = torch.from_numpy(standardise(tracks[number]))
            whole, local = encoder(chroma[None].to(device))
            quantised = (local[0] * _INT8_LENGTH).round().clamp(-127, 127).to(torch.int8)
            embeddings[number] = {"whole": whole[0].half().cpu().numpy(), "local": quantised.contiguous().cpu().numpy()}
    return [embeddings[number] for number in range(len(tracks))]
