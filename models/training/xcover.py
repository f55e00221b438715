"""Training of X-Cover: cross-entropy over MaxMean logits against each work's proxies, and a triplet loss."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.training.loop import Schedule, fit
from coverfuse.models.training.metric_learning import WorkSampler, max_mean, triplet_loss
from coverfuse.models.xcover import XCover

PROXIES, CHUNKS = 9, 3  # for each work; of each track in a batch
_SCALE, _MARGIN, _PCA_BATCHES = 16, 0.3, 8
Chunks = Callable[[np.ndarray, np.random.Generator], tuple[Tensor | None, Tensor | None]]


def train_xcover(
    model: XCover,
    chunks: Chunks,
    works: np.ndarray,
    validate: Callable[[], float],
    schedule: Schedule,
    *,
    top_k: int | None,
) -> list[float]:
    """``chunks`` gives the CQT and the Whisper states of ``CHUNKS`` random chunks of each of some tracks."""
    device = model.reduce.weight.device
    sampler = WorkSampler(works, works_per_batch=8 if device.type == "cpu" else 16, tracks_per_work=2)
    generator = np.random.default_rng(schedule.seed)
    with torch.no_grad():
        model.train()
        sample = torch.cat([model.joined(*chunks(sampler.draw(generator)[0], generator)) for _ in range(_PCA_BATCHES)])
        components = torch.linalg.eigh(sample.T.cov().cpu()).eigenvectors.flip(1)
        model.reduce.weight.copy_(components[:, : model.reduce.out_features].T)
    proxies = nn.Embedding(len(sampler.members) * PROXIES, model.reduce.out_features, device=device)
    nn.init.normal_(proxies.weight, std=0.01)

    def loss(generator: np.random.Generator) -> Tensor:
        tracks, numbers = sampler.draw(generator)
        labels, (cqt, states) = torch.from_numpy(numbers).to(device), chunks(tracks, generator)
        local = model(None if cqt is None else grid_distortion(cqt), states).unflatten(0, (len(tracks), CHUNKS))
        centres = F.normalize(proxies.weight, dim=1).unflatten(0, (-1, PROXIES))
        logits = _SCALE * max_mean(torch.einsum("bsd,wpd->bwsp", local, centres))
        similarity = max_mean(torch.einsum("asd,btd->abst", local, local))
        return sparse_cross_entropy(logits, labels, top_k) + triplet_loss(similarity, labels, _MARGIN)

    return fit(nn.ModuleList([model, proxies]), loss, validate, schedule, rate=1e-3)


def sparse_cross_entropy(logits: Tensor, labels: Tensor, top_k: int | None) -> Tensor:
    """Cross-entropy whose softmax keeps only the right class and the ``top_k`` highest, if that is given."""
    if top_k is not None and top_k < logits.shape[1]:
        kept = torch.zeros_like(logits, dtype=torch.bool).scatter(1, logits.topk(top_k, 1).indices, True)
        logits = logits.masked_fill(~kept.scatter(1, labels[:, None], True), -torch.inf)
    return F.cross_entropy(logits, labels)


def grid_distortion(cqt: Tensor, cells: int = 4) -> Tensor:
    """Stretch each of a few stretches of time by its own factor, and move pitch by whole semitones."""
    batch, bins, frames = cqt.shape
    speeds = F.interpolate(0.7 + 0.6 * torch.rand(batch, 1, cells), frames)[:, 0]
    times = (speeds.cumsum(1) - speeds[:, :1]) * 2 / max(frames - 1, 1) - 1
    pitches = (torch.arange(bins) + torch.randint(-5, 6, (batch, 1))) * 2 / (bins - 1) - 1
    grid = torch.stack(torch.broadcast_tensors(times[:, None], pitches[:, :, None]), 3).to(cqt)
    return F.grid_sample(cqt[:, None], grid, align_corners=True)[:, 0]
