"""Training of the chroma encoder, and the augmentation that carries it over to clips and other extractors."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from scipy.ndimage import uniform_filter1d
from torch import Tensor

from coverfuse.models.chroma_encoder import ROTATIONS, ChromaEncoder, embed, rotated_cosines, standardise
from coverfuse.models.devices import mixed_precision
from coverfuse.models.training.loop import Schedule, fit
from coverfuse.models.training.metric_learning import WorkSampler, contrastive_loss, max_mean

CROP = 192  # frames: a minute and a half
CLIP = 44  # frames: 20 s
WORKS = 16  # in a batch
VERSIONS = 4  # of each work in a batch
HARD_NEGATIVES = 8  # MaxMean is trained against this many of the most similar non-covers in the batch
_WHITENING_TRACKS = 2000  # about this many are enough to fit it
Embeddings = tuple[Tensor, Tensor]  # of the whole tracks, and the local ones


def train_chroma_encoder(
    encoder: ChromaEncoder,
    chroma: Sequence[np.ndarray],
    works: np.ndarray,
    validate: Callable[[], float],
    schedule: Schedule,
    *,
    rate: float,
) -> list[float]:
    """Train the embeddings to tell works apart, and return the validation scores. Chroma is (frames, 12)."""
    device = next(encoder.parameters()).device
    sampler = WorkSampler(works, works_per_batch=WORKS, tracks_per_work=VERSIONS)

    def encode(crops: list[np.ndarray], generator: np.random.Generator) -> Embeddings:
        batch = np.stack([standardise(_imitate_extractor(crop, generator)) for crop in crops])
        whole, local = encoder(torch.from_numpy(batch).to(device))
        return whole, local[:, generator.integers(2) :: 2]  # every other local embedding is enough to train on

    def loss(generator: np.random.Generator) -> Tensor:
        tracks, labels = sampler.draw(generator)
        batch_works = torch.from_numpy(labels).to(device)
        crops = []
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
    sample = chroma[:: max(1, len(chroma) // _WHITENING_TRACKS)]
    return [*history, _whiten(encoder, encoder.whitening.weight, sample, validate, max(history))]


@torch.no_grad()
def _whiten(
    encoder: ChromaEncoder, weight: Tensor, chroma: Sequence[np.ndarray], validate: Callable[[], float], best: float
) -> float:
    """Fit the whitening ``weight`` anew, and keep it unless it validates below ``best``. Returns the better score.

    Most of the patterns' variance lies in a few directions, though the weaker ones also tell works apart. Each
    frequency round the circle of keys is whitened by itself. That also removes the correlation between keys, and keeps
    the encoder key-invariant.
    """
    previous_weight = weight.clone()
    weight.copy_(torch.eye(*weight.shape))
    embeddings = np.stack([track["whole"] for track in embed(encoder, chroma)])
    spectra = torch.fft.rfft(torch.tensor(embeddings).float(), dim=1)
    covariances = torch.einsum("nfi,nfj->fij", spectra.conj(), spectra)
    variances, directions = torch.linalg.eigh(covariances)
    gains = (variances / variances.mean() + 0.15)[:, None] ** -0.5
    filters = (directions * gains) @ directions.conj().mT
    filters[0] = 0  # what all keys share is centred away
    weight.copy_(torch.fft.irfft(filters, dim=0).permute(2, 0, 1).flatten(1))
    score = validate()
    if score < best:
        weight.copy_(previous_weight)
    return max(score, best)


def _loss(queries: Embeddings, candidates: Embeddings, works: Tensor) -> Tensor:
    """Return the contrastive losses of both kinds of embedding. Both sides are of the same tracks, of these ``works``.

    Local embeddings are compared only with each query's covers and hard negatives, in the key that suits the pair best.
    """
    query_whole, query_local = queries
    candidate_whole, candidate_local = candidates
    similarity, rotation = rotated_cosines(query_whole, candidate_whole).float().max(2)
    same_work = works[:, None] == works[None]
    covers_first = similarity.detach() + 2 * same_work
    chosen = covers_first.topk(min(len(works), HARD_NEGATIVES + VERSIONS), dim=1).indices  # (queries, chosen)

    keys = ROTATIONS.to(works.device)[rotation.gather(1, chosen)]
    by_track_and_key = candidate_local.transpose(1, 2).flatten(0, 1)
    rows = (chosen[..., None] * 12 + keys).flatten()
    transposed = by_track_and_key.index_select(0, rows).unflatten(0, (*chosen.shape, 12))
    cosines = torch.einsum("qskd,qrktd->qrst", query_local, transposed)
    local_similarity = torch.full_like(similarity, -1).scatter(1, chosen, max_mean(cosines))
    return contrastive_loss(similarity, works, 0.065) + contrastive_loss(local_similarity, works, 0.04)


def _crop(chroma: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Draw ``CROP`` frames at another, drifting tempo, sometimes with a jump. A short track is looped."""
    drift = np.interp(np.arange(CROP), np.linspace(0, CROP, 9), generator.normal(0, 0.05, 9))
    times = np.cumsum(np.exp(generator.uniform(-0.3, 0.3) + drift))
    times += generator.uniform(0, max(1.0, len(chroma) - times[-1]))
    if generator.random() < 0.3:
        times[generator.integers(CROP) :] += generator.uniform(0, len(chroma))
    frames = times.astype(int)
    fractions = (times % 1)[:, None]
    crop = chroma[frames % len(chroma)] * (1 - fractions) + chroma[(frames + 1) % len(chroma)] * fractions
    return crop / (crop.max(1, keepdims=True) + 1e-6)


def _invent_work(versions: list[np.ndarray], generator: np.random.Generator) -> list[np.ndarray]:
    """Sometimes reverse time or pitch in all versions alike, which makes them covers of a work that nobody wrote."""
    time_step = -1 if generator.random() < 0.3 else 1
    pitch_step = -1 if generator.random() < 0.15 else 1
    return [crop[::time_step, ::pitch_step] for crop in versions]


def _imitate_extractor(crop: np.ndarray, generator: np.random.Generator) -> np.ndarray:
    """Imitate other chroma extractors: overtones, leakage, contrast, CENS's steps, smoothing, noise and gaps."""
    for semitones, largest_leak in ((7, 0.3), (4, 0.15), (5, 0.2), (1, 0.2), (-1, 0.2)):
        if generator.random() < 0.3:
            crop = crop + generator.uniform(0, largest_leak) * np.roll(crop, semitones, 1)
    crop = crop ** np.exp(generator.normal(0, 0.4))
    if generator.random() < 0.2:  # a noise floor taken off, as in the chroma that we compute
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
