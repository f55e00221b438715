"""A network that finds the lead in a constant-Q spectrum, and describes each frame of its tune in any key.

The first half runs along time and pitch, and lets the pitches of a frame compete for being the lead. Octaves are then
folded, each pitch weighted by its share. The second half runs along time and round the circle of 12 keys, as the
chroma encoder does, so transposing the music rotates the output along its key axis.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.chroma_encoder import KeyConv
from coverfuse.models.devices import exclusive, mixed_precision, pick_device, share_cores
from coverfuse.models.folders import load_weights, read_card
from coverfuse.models.layers import Matrix

NO_LEAD = 12  # the class that follows the 12 pitch classes
_BINS, _BINS_PER_SEMITONE = 216, 3
_PITCHES, _LOWEST_PITCH = 60, 4  # that a lead may have, in semitones above bin 0: from E2 to D#7
_BELOW, _ABOVE = 20, 41  # semitones of the spectrum that a pitch sees
_LEVEL_FRAMES = 31  # over which loudness is evened out
_BREATH_FRAMES = 7  # a shorter rest is part of the tune
_SILENCE = 1e-5
_CHUNK, _MARGIN = 512, 32  # frames that are encoded at once, and the context on each side of them


@dataclass(frozen=True)
class Design:
    """Channels for each pitch, for each key, and for each key of the embedding. A model's card records it."""

    pitch_channels: int = 32
    key_channels: int = 48
    embedded: int = 4


class Encoding(NamedTuple):
    """What the network makes of spectra (batch, time, bins)."""

    frames: Tensor  # (batch, time, 12, embedded), whose length is the probability that there is a tune
    lead: Tensor  # (batch, time, 13): log probabilities of the lead's pitch class, counted from C, or of ``NO_LEAD``
    first_guess: Tensor  # the same by the first half alone, which only trains it


class _Harmonics(Matrix):
    """A wide convolution along frequency, from bins to semitones. It is fastest as a product with one banded matrix."""

    places: Tensor
    registers: Tensor

    def __init__(self, channels: int):
        taps = (_BELOW + _ABOVE) * _BINS_PER_SEMITONE
        super().__init__(channels, taps)
        lowest_bins = (torch.arange(_PITCHES) + _LOWEST_PITCH - _BELOW) * _BINS_PER_SEMITONE
        places = torch.arange(_BINS)[:, None] - lowest_bins
        self.register_buffer("places", places.where((places >= 0) & (places < taps), taps), persistent=False)
        self.register_buffer("registers", torch.linspace(-1, 1, _PITCHES)[:, None] ** torch.arange(3), persistent=False)
        self.register_bias = nn.Parameter(torch.zeros(3, channels))  # smooth in pitch: a bass is seldom the lead

    def forward(self, x: Tensor) -> Tensor:
        taps = F.pad(self.weight - self.weight.mean(1, keepdim=True), (0, 1)).T.contiguous()
        banded = taps.index_select(0, self.places.flatten()).view(_BINS, -1)
        bias = (self.registers @ self.register_bias).flatten()
        return torch.addmm(bias, x.flatten(0, 1), banded).relu_().view(*x.shape[:2], _PITCHES, -1)


class _PitchConv(Matrix):
    """A convolution of (batch, time, pitches, channels) along time and pitch, and a ReLU."""

    def __init__(self, channels: int, frames: int, pitches: int, dilation: tuple[int, int] = (1, 1)):
        super().__init__(channels, frames * pitches * channels)
        self.size = (frames, pitches)
        self.dilation = dilation
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        kernel = self.weight.view(len(self.weight), *self.size, -1).permute(0, 3, 1, 2)
        padding = (self.size[0] // 2 * self.dilation[0], self.size[1] // 2 * self.dilation[1])
        result = F.conv2d(x.permute(0, 3, 1, 2), kernel, self.bias, 1, padding, self.dilation)
        return result.relu_().permute(0, 2, 3, 1)


class _KeyBlock(nn.Module):
    """A residual convolution of (12, batch, time, channels) along time and across the keys."""

    def __init__(self, channels: int, dilation: int):
        super().__init__()
        self.convolution = KeyConv(channels, channels, 3, dilation=dilation)
        self.bias = nn.Parameter(torch.zeros(channels))

    def forward(self, x: Tensor) -> Tensor:
        return x + (self.convolution(x) + self.bias.to(x.dtype)).relu_()


class MelodyEncoder(nn.Module):
    """Tuned magnitudes (batch, time, 216 bins from C2) to an ``Encoding``."""

    def __init__(self, design: Design):
        super().__init__()
        self.design = design
        self.harmonics = _Harmonics(design.pitch_channels)
        self.contours = _PitchConv(design.pitch_channels, 3, 3)
        self.context = _PitchConv(design.pitch_channels, 5, 1, dilation=(2, 1))
        self.octaves = _PitchConv(design.pitch_channels, 3, 3, dilation=(1, 12))
        self.salience = nn.Parameter(torch.randn(design.pitch_channels) / design.pitch_channels)
        self.widen = KeyConv(design.pitch_channels, design.key_channels, one_key=True)
        self.blocks = nn.Sequential(*(_KeyBlock(design.key_channels, dilation) for dilation in (1, 2, 4)))
        self.head = nn.Linear(design.key_channels, design.embedded + 1)

    def forward(self, spectra: Tensor) -> Encoding:
        x = self.contours(self.harmonics(_compress(spectra)))
        x = x + self.context(x)
        x = x + self.octaves(x)
        salience = (x * self.salience.to(x.dtype)).sum(-1).float() - 4
        log_shares = salience - F.pad(salience, (0, 1)).logsumexp(-1, keepdim=True)
        weights = (log_shares / 2).exp().to(x.dtype)
        folded = (x * weights[..., None]).unflatten(2, (-1, 12)).sum(2).roll(_LOWEST_PITCH, 2)
        first_guess = salience.unflatten(2, (-1, 12)).logsumexp(2).roll(_LOWEST_PITCH, 2)

        keys = self.blocks(self.widen(folded.permute(2, 0, 1, 3).contiguous()))
        outputs = self.head(keys).permute(1, 2, 0, 3).float()
        frames = outputs[..., 1:] - outputs[..., 1:].mean(2, keepdim=True)  # what all keys share cannot match
        lead = _with_no_lead(first_guess + outputs[..., 0])
        has_lead = F.max_pool1d(1 - lead[..., NO_LEAD].detach().exp(), _BREATH_FRAMES, 1, _BREATH_FRAMES // 2)
        frames = F.normalize(frames.flatten(2), dim=2) * has_lead[..., None]
        return Encoding(frames.unflatten(2, (12, -1)), lead, _with_no_lead(first_guess))


def _compress(spectra: Tensor) -> Tensor:
    """Log magnitudes, relative to the loudness of the seconds around."""
    power = spectra.square().mean(2)[:, None]
    local_power = F.avg_pool1d(power, _LEVEL_FRAMES, 1, _LEVEL_FRAMES // 2, count_include_pad=False)
    level = local_power.sqrt().clamp(min=_SILENCE).transpose(1, 2)
    return (spectra * (4 / level) + 1).log()


def _with_no_lead(logits: Tensor) -> Tensor:
    return F.pad(logits, (0, 1)).log_softmax(-1)


def load_encoder(folder: Path, device: str) -> MelodyEncoder:
    encoder = MelodyEncoder(Design(**read_card(folder, "melody")["design"]))
    load_weights(encoder, folder)
    chosen_device = pick_device(device)
    with exclusive(chosen_device):
        return encoder.to(chosen_device)


@torch.no_grad()
def encode(encoder: MelodyEncoder, spectrum: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Encode one tuned spectrum (time, bins) of any length.

    Returns its frames (time, 12, embedded), and the probabilities (time, 13) of the lead's pitch class.
    """
    device = next(encoder.parameters()).device
    # Silence pads the end to one of a few lengths, since torch prepares its kernels anew for each.
    padded = torch.from_numpy(np.pad(spectrum.astype(np.float32), ((0, -len(spectrum) % _MARGIN), (0, 0))))
    frames, leads = [], []
    share_cores()
    with exclusive(device), mixed_precision(device):
        for start in range(0, len(spectrum), _CHUNK):
            margin = min(start, _MARGIN)
            encoding = encoder(padded[None, start - margin : start + _CHUNK + _MARGIN].to(device))
            frames.append(encoding.frames[0, margin : margin + _CHUNK])
            leads.append(encoding.lead[0, margin : margin + _CHUNK].exp())
        return torch.cat(frames)[: len(spectrum)].cpu().numpy(), torch.cat(leads)[: len(spectrum)].cpu().numpy()
