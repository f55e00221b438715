"""The losses of the melody encoder: name the lead's pitch class, and tell a stretch of a tune from all others."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from coverfuse.models.chroma_encoder import ROTATIONS
from coverfuse.models.devices import mixed_precision
from coverfuse.models.melody_encoder import NO_LEAD, MelodyEncoder
from coverfuse.models.training.loop import Schedule, fit

STRETCH = 4  # frames that are contrasted together
_TEMPERATURE = 0.06


class Batch(NamedTuple):
    """Excerpts of equal length. The first ones are pairs, each of two versions of one passage, side by side."""

    spectra: np.ndarray  # (excerpts, time, bins)
    leads: np.ndarray  # (excerpts, time, 13): shares of the lead's pitch class; all 0 where it is not known
    places: np.ndarray  # (pairs, time): where each frame of the first version falls in the second, in frames
    semitones: np.ndarray  # (pairs): by how many the second version is higher


def train_melody_encoder(
    encoder: MelodyEncoder,
    draw: Callable[[np.random.Generator], Batch],
    validate: Callable[[], float],
    schedule: Schedule,
    *,
    rate: float,
) -> list[float]:
    """Train on the batches that ``draw`` gives. Returns the validation figures, as ``fit`` does."""
    return fit(encoder, lambda generator: losses(encoder, draw(generator)).sum(), validate, schedule, rate=rate)


def losses(encoder: MelodyEncoder, batch: Batch) -> Tensor:
    """The weighted losses on the lead, on the first guess at it, and on stretches."""
    device = next(encoder.parameters()).device
    spectra, leads, places, semitones = (torch.from_numpy(array).to(device) for array in batch)
    with mixed_precision(device):
        encoding = encoder(spectra)
    labelled = leads.sum().clamp(min=1)
    has_lead = 1 - leads[..., NO_LEAD]
    paired = slice(2 * len(places))
    terms = [
        -(leads * encoding.lead).sum() / labelled,
        -0.5 * (leads * encoding.first_guess).sum() / labelled,
        0.5 * _contrast(encoding.frames[paired], has_lead[paired], places, semitones),
    ]
    return torch.stack(terms)


def _contrast(frames: Tensor, has_lead: Tensor, places: Tensor, semitones: Tensor) -> Tensor:
    """InfoNCE (van den Oord et al. 2018) of aligned stretches, against all other stretches in all 12 keys."""
    length = frames.shape[1]
    is_inside = (places >= 0) & (places <= length - 1)
    interpolation = (1 - (places[..., None] - torch.arange(length, device=places.device)).abs()).clamp(min=0)
    warped = torch.bmm(interpolation, frames[1::2].flatten(2)).unflatten(2, (12, -1))
    rotations = ROTATIONS.to(frames.device)
    keys = rotations[semitones % 12][:, None, :, None]

    def stretches(x: Tensor) -> Tensor:
        spare = length % STRETCH
        return x[:, spare // 2 :][:, : length - spare].unflatten(1, (-1, STRETCH)).flatten(0, 1)

    firsts = stretches(frames[::2])
    seconds = stretches(warped.gather(2, keys.expand_as(warped)))
    is_usable = (stretches(is_inside).float().mean(1) > 0.8) & (stretches(has_lead[::2]).mean(1) > 0.3)
    rotated = seconds.transpose(1, 2)[:, rotations].flatten(2)
    logits = torch.einsum("ad,bkd->abk", firsts.transpose(1, 2).flatten(1), rotated) / (STRETCH * _TEMPERATURE)
    matching = logits[..., 0].diagonal()
    both_ways = (logits.logsumexp((1, 2)) + logits.logsumexp((0, 2))) / 2 - matching
    return (both_ways * is_usable).sum() / is_usable.sum().clamp(min=1)
