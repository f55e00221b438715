"""Training of X-Cover: cross-entropy over MaxMean logits against each work's proxies, and a triplet loss."""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from coverfuse.models.training.loop import Schedule, fit
from coverfuse.models.training.metric_learning import WorkSampler, max_mean, triplet_loss
from coverfuse.models.xcover import XCover

PROXIES = 9  # learned embeddings that stand for each work
CHUNKS = 3  # of each track in a batch
_LOGIT_SCALE = 16
_MARGIN = 0.3  # of the triplet loss
_PCA_BATCHES = 8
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
    """Train the model in place, and return the validation scores.

    ``chunks`` gives the CQT and the Whisper states of ``CHUNKS`` random chunks of each of some tracks.
    """
    device = model.reduce.weight.device
    sampler = WorkSampler(works, works_per_batch=8 if device.type == "cpu" else 16, tracks_per_work=2)
    _start_reduction_as_pca(model, chunks, sampler, np.random.default_rng(schedule.seed))
    proxies = nn.Embedding(len(sampler.members) * PROXIES, model.reduce.out_features, device=device)
    nn.init.normal_(proxies.weight, std=0.01)

    def loss(generator: np.random.Generator) -> Tensor:
        tracks, work_numbers = sampler.draw(generator)
        labels = torch.from_numpy(work_numbers).to(device)
        cqt, states = chunks(tracks, generator)
        if cqt is not None:
            cqt = grid_distortion(cqt)
        local = model(cqt, states).unflatten(0, (len(tracks), CHUNKS))
        centres = F.normalize(proxies.weight, dim=1).unflatten(0, (-1, PROXIES))
        logits = _LOGIT_SCALE * max_mean(torch.einsum("bsd,wpd->bwsp", local, centres))
        similarity = max_mean(torch.einsum("asd,btd->abst", local, local))
        return sparse_cross_entropy(logits, labels, top_k) + triplet_loss(similarity, labels, _MARGIN)

    return fit(nn.ModuleList([model, proxies]), loss, validate, schedule, rate=1e-3)


@torch.no_grad()
def _start_reduction_as_pca(
    model: XCover, chunks: Chunks, sampler: WorkSampler, generator: np.random.Generator
) -> None:
    """Set the model's last layer to the principal components of its branches' outputs on a few batches."""
    model.train()
    outputs = []
    for _ in range(_PCA_BATCHES):
        tracks, _ = sampler.draw(generator)
        outputs.append(model.joined(*chunks(tracks, generator)))
    covariance = torch.cat(outputs).cpu().T.cov()  # MPS has no eigendecomposition
    components = torch.linalg.eigh(covariance).eigenvectors.flip(1)
    model.reduce.weight.copy_(components[:, : model.reduce.out_features].T)


def sparse_cross_entropy(logits: Tensor, labels: Tensor, top_k: int | None) -> Tensor:
    """Return a cross-entropy whose softmax keeps only the right class and the ``top_k`` highest, if that is given."""
    if top_k is not None and top_k < logits.shape[1]:
        is_kept = torch.zeros_like(logits, dtype=torch.bool)
        is_kept = is_kept.scatter(1, logits.topk(top_k, 1).indices, True)
        is_kept = is_kept.scatter(1, labels[:, None], True)
        logits = logits.masked_fill(~is_kept, -torch.inf)
    return F.cross_entropy(logits, labels)


def grid_distortion(cqt: Tensor, cells: int = 4) -> Tensor:
    """Give each of a few ``cells`` of time a random tempo, and transpose. ``cqt`` is (batch, bins, frames)."""
    batch, bins, frames = cqt.shape
    speeds = F.interpolate(0.7 + 0.6 * torch.rand(batch, 1, cells), frames)[:, 0]
    semitones = torch.randint(-5, 6, (batch, 1))
    # Where to read each frame and each bin from, on grid_sample's scale of -1 to 1.
    times = (speeds.cumsum(1) - speeds[:, :1]) * 2 / max(frames - 1, 1) - 1
    pitches = (torch.arange(bins) + semitones) * 2 / (bins - 1) - 1
    grid = torch.stack(torch.broadcast_tensors(times[:, None], pitches[:, :, None]), 3).to(cqt)
    return F.grid_sample(cqt[:, None], grid, align_corners=True)[:, 0]
