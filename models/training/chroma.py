"""Training of the chroma encoder, and the augmentation that carries it over to clips and other chroma recipes."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from coverfuse.models.chroma_encoder import ROTATIONS, ChromaEncoder, embed, rotated_cosines, standardise
from coverfuse.models.devices import mixed_precision
from coverfuse.models.training.loop import Schedule, fit
from coverfuse.models.training.metric_learning import WorkSampler, contrastive_loss, max_mean

CROP, CLIP = 192, 44  # frames: a minute and a half, and 20 s
WORKS, VERSIONS = 16, 4  # in a batch
LOCAL_RIVALS = 8  # MaxMean is trained against this many of the most similar tracks in the batch
Embeddings = tuple[Tensor, Tensor]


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
    sampler = WorkSampler(works, works_per_batch=WORKS, tracks_per_work=VERSIONS)

    def encode(crops: list[np.ndarray], generator: np.random.Generator) -> Embeddings:
        batch = np.stack([standardise(_change_recipe(crop, generator)) for crop in crops])
        whole, local = encoder(torch.from_numpy(batch).to(device))
        return whole, local[:, generator.integers(2) :: 2]

    def loss(generator: np.random.Generator) -> Tensor:
        tracks, labels = sampler.draw(generator)
        crops, batch_works = [], torch.from_numpy(labels).to(device)
        for versions in tracks.reshape(-1, VERSIONS):
            crops += _invent_work([_crop(chroma[track], generator) for track in versions], generator)
        with mixed_precision(device):
            songs = encode(crops, generator)
            total = _loss(songs, songs, batch_works)
            if generator.random() < 0.3:
                clips = encode([crop[generator.integers(CROP - CLIP) :][:CLIP] for crop in crops], generator)
                total = total + 0.5 * _loss(clips, songs, batch_works)
        return total

    history = fit(encoder, loss, validate, schedule, rate=rate, decay=0.15)
    if encoder.whitening is None:
        return history
    return [
        *history,
        _whiten(encoder, encoder.whitening.weight, chroma[:: max(1, len(chroma) // 2000)], validate, max(history)),
    ]


@torch.no_grad()
def _whiten(
    encoder: ChromaEncoder, weight: Tensor, chroma: Sequence[np.ndarray], validate: Callable[[], float], best: float
) -> float:
    """Fit the whitening ``weight`` anew, if that validates better. Returns the figure kept.

    Most of the patterns' variance lies in a few directions, though the weaker ones also tell works apart. Whitening
    each frequency round the circle of keys by itself also evens out how keys go together, and still
    leaves the key immaterial.
    """
    before = weight.clone()
    weight.copy_(torch.eye(*weight.shape))
    spectra = torch.fft.rfft(
        torch.tensor(np.stack([track["whole"] for track in embed(encoder, chroma)])).float(), dim=1
    )
    variances, directions = torch.linalg.eigh(torch.einsum("nfi,nfj->fij", spectra.conj(), spectra))
    filters = directions * (variances / variances.mean() + 0.15)[:, None] ** -0.5 @ directions.conj().mT
    filters[0] = 0  # what all keys share is centred away
    weight.copy_(torch.fft.irfft(filters, dim=0).permute(2, 0, 1).flatten(1))
    if (figure := validate()) < best:
        weight.copy_(before)
    return max(figure, best)


def _loss(queries: Embeddings, candidates: Embeddings, works: Tensor) -> Tensor:
    """Both sides are of the same tracks, which have these ``works``."""
    similarity, rotation = rotated_cosines(queries[0], candidates[0]).float().max(2)
    same = works[:, None] == works[None]
    rivals = (similarity.detach() + 2 * same).topk(min(len(works), LOCAL_RIVALS + VERSIONS), dim=1).indices
    keys = ROTATIONS.to(works.device)[rotation.gather(1, rivals)]
    rows = (rivals[..., None] * 12 + keys).flatten()
    turned = candidates[1].transpose(1, 2).flatten(0, 1).index_select(0, rows).unflatten(0, (*rivals.shape, 12))
    cosines = torch.einsum("qskd,qrktd->qrst", queries[1], turned)
    local_similarity = torch.full_like(similarity, -1).scatter(1, rivals, max_mean(cosines))
    return contrastive_loss(similarity, works, 0.065) + contrastive_loss(local_similarity, works, 0.04)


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
    if generator.random() < 0.2:  # a noise floor taken off, as our own chroma has
        crop = (crop - generator.uniform(0.3, 1) * np.median(crop, 1, keepdims=True)).clip(0)
    if generator.random() < 0.1:
        crop = np.digitize(crop / (crop.sum(1, keepdims=True) + 1e-6), [0.05, 0.1, 0.2, 0.4]) / 4
    if generator.random() < 0.2:
        crop = uniform_filter1d(crop, int(generator.integers(2, 5)), axis=0)
    crop = crop * np.exp(generator.normal(0, 0.12, 12))
    crop = crop + generator.uniform(0, 0.15) * crop.max(1, keepdims=True) * generator.random(crop.shape)
    if generator.random() < 0.15:  # talk or a solo over the music: a stray pitch in each frame
        stray = np.eye(12)[generator.integers(12, size=len(crop))] * generator.random((len(crop), 1))
        crop = crop + crop.max(1, keepdims=True) * (stray + 0.4 * np.roll(stray, 1, 1))
    for start in generator.integers(CROP, size=generator.integers(4)):
        crop[start : start + generator.integers(2, 12)] = 0
    return crop
