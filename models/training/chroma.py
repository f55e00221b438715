"""Training of the chroma encoder, and the augmentation that carries it over to other chroma recipes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from coverfuse.models.chroma_encoder import ROTATIONS, ChromaEncoder, embed, rotated_cosines, standardise
from coverfuse.models.devices import mixed_precision
from coverfuse.models.training.loop import Schedule, fit
from coverfuse.models.training.metric_learning import WorkSampler, contrastive_loss, max_mean

CROP = 256  # frames: two minutes
LOCAL_RIVALS = 8  # MaxMean is trained against this many of the most similar tracks in the batch


def train_chroma_encoder(
    encoder: ChromaEncoder,
    chroma: Sequence[np.ndarray],
    works: np.ndarray,
    validate: Callable[[], float],
    schedule: Schedule,
    *,
    rate: float,
) -> list[float]:
    """Teach the track embedding and the local ones to tell works apart. Chroma is (frames, 12)."""
    device = next(encoder.parameters()).device
    sampler = WorkSampler(works, works_per_batch=32, tracks_per_work=3)

    def loss(generator: np.random.Generator) -> Tensor:
        tracks, labels = sampler.draw(generator)
        crops = []
        for versions in tracks.reshape(-1, sampler.tracks_per_work):
            crops += _invent_work([_crop(chroma[track], generator) for track in versions], generator)
        batch = np.stack([standardise(_change_recipe(crop, generator)) for crop in crops])
        with mixed_precision(device):
            whole, local = encoder(torch.from_numpy(batch).to(device))
            return _loss(whole, local[:, ::2], torch.from_numpy(labels).to(device))

    history = fit(encoder, loss, validate, schedule, rate=rate, decay=0.15)
    return [*history, _whiten(encoder, chroma[:: max(1, len(chroma) // 2000)], validate, max(history))]


@torch.no_grad()
def _whiten(encoder: ChromaEncoder, chroma: Sequence[np.ndarray], validate: Callable[[], float], best: float) -> float:
    """Partly even out the track embedding's directions, if that validates better. Returns the figure kept.

    Training leaves most of the variance in a few directions, though the weaker ones also tell works apart.
    """
    rows = torch.tensor(np.concatenate([track["whole"] for track in embed(encoder, chroma)])).float()
    variances, directions = torch.linalg.eigh(rows.T @ rows)
    weight = encoder.pooled[-1].get_parameter("weight")
    before = weight.clone()
    weight.copy_((directions * (variances / variances.mean() + 0.05) ** -0.35).T.to(weight) @ before)
    if (figure := validate()) < best:
        weight.copy_(before)
    return max(figure, best)


def _loss(whole: Tensor, local: Tensor, works: Tensor) -> Tensor:
    similarity, rotation = rotated_cosines(whole, whole).float().max(2)
    same = works[:, None] == works[None]
    rivals = (similarity.detach() + 2 * same).topk(min(len(works), LOCAL_RIVALS + 3), dim=1).indices
    keys = ROTATIONS.to(works.device)[rotation.gather(1, rivals)]
    rows = (rivals[..., None] * 12 + keys).flatten()
    turned = local.transpose(1, 2).flatten(0, 1).index_select(0, rows).unflatten(0, (*rivals.shape, 12))
    cosines = torch.einsum("qskd,qrktd->qrst", local, turned)
    local_similarity = torch.full_like(similarity, -1).scatter(1, rivals, max_mean(cosines))
    return contrastive_loss(similarity, works, 0.05) + contrastive_loss(local_similarity, works, 0.04)


def _crop(chroma: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """A piece at another, drifting tempo, sometimes with a cut. A short track goes round again."""
    drift = np.interp(np.arange(CROP), np.linspace(0, CROP, 9), generator.normal(0, 0.05, 9))
    times = np.cumsum(np.exp(generator.uniform(-0.3, 0.3) + drift))
    times += generator.uniform(0, max(1.0, len(chroma) - times[-1]))
    if generator.random() < 0.3:
        times[generator.integers(CROP) :] += generator.uniform(0, len(chroma))
    before, share = times.astype(int), (times % 1)[:, None]
    crop = chroma[before % len(chroma)] * (1 - share) + chroma[(before + 1) % len(chroma)] * share
    return crop / (crop.max(1, keepdims=True) + 1e-6)


def _invent_work(versions: list[np.ndarray], generator: np.random.Generator) -> list[np.ndarray]:
    """Reverse time or pitch in all versions alike: they are then covers of a work that nobody wrote."""
    time, pitch = (-1 if generator.random() < chance else 1 for chance in (0.3, 0.15))
    return [crop[::time, ::pitch] for crop in versions]


def _change_recipe(crop: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Imitate other extractors: overtones, leakage, contrast, CENS's steps, smoothing, noise and gaps."""
    for semitones, most in ((7, 0.3), (4, 0.15), (5, 0.2), (1, 0.2), (-1, 0.2)):
        if generator.random() < 0.3:
            crop = crop + generator.uniform(0, most) * np.roll(crop, semitones, 1)
    crop = crop ** np.exp(generator.normal(0, 0.4))
    if generator.random() < 0.1:
        crop = np.digitize(crop / (crop.sum(1, keepdims=True) + 1e-6), [0.05, 0.1, 0.2, 0.4]) / 4
    if generator.random() < 0.2:
        crop = uniform_filter1d(crop, int(generator.integers(2, 5)), axis=0)
    crop = crop * np.exp(generator.normal(0, 0.12, 12))
    crop = crop + generator.uniform(0, 0.15) * crop.max(1, keepdims=True) * generator.random(crop.shape)
    for start in generator.integers(CROP, size=generator.integers(4)):
        crop[start : start + generator.integers(2, 12)] = 0
    return crop
