"""What every encoder that learns from works shares: the sampler, MaxMean, and the losses."""

import numpy as np
import torch
from torch import Tensor

from coverfuse.errors import InputError


class WorkSampler:
    """Draws batches of several works with several tracks of each."""

    def __init__(self, works: np.ndarray, *, works_per_batch: int, tracks_per_work: int):
        order = np.argsort(works, kind="stable")
        _, work_starts = np.unique(works[order], return_index=True)
        self.members = np.split(order, work_starts[1:])  # the tracks of each work
        if len(self.members) < 2:
            raise InputError("training needs at least two works besides those held out for validation")
        self.works_per_batch = min(works_per_batch, len(self.members))
        self.tracks_per_work = tracks_per_work
        # Large works have more to teach, but must not crowd out the rest.
        weights = np.sqrt([len(tracks) - 0.9 for tracks in self.members])
        self.probabilities = weights / weights.sum()

    def draw(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return track numbers and their work numbers, grouped by work. A small work repeats its tracks."""
        works = generator.choice(len(self.members), self.works_per_batch, replace=False, p=self.probabilities)
        tracks = [np.resize(generator.permutation(self.members[work]), self.tracks_per_work) for work in works]
        return np.concatenate(tracks), np.repeat(works, self.tracks_per_work)


def max_mean(cosines: Tensor) -> Tensor:
    """Reduce (..., query segments, candidate segments) to the mean of each query segment's best cosine."""
    return cosines.max(-1).values.float().mean(-1)


def contrastive_loss(similarity: Tensor, works: Tensor, temperature: float) -> Tensor:
    """Return the cross-entropy of each cover against the batch's non-covers, from a square similarity matrix."""
    same_work = works[:, None] == works[None]
    logits = similarity.float() / temperature
    non_cover_logits = logits.masked_fill(same_work, -torch.inf).logsumexp(1, keepdim=True)
    is_cover = same_work & ~torch.eye(len(works), dtype=torch.bool, device=works.device)
    return torch.nn.functional.softplus(non_cover_logits - logits)[is_cover].mean()


def triplet_loss(similarity: Tensor, works: Tensor, margin: float) -> Tensor:
    """Return the batch-hard triplet loss: each row's least similar cover must beat every non-cover by ``margin``."""
    same_work = works[:, None] == works[None]
    hardest_cover = similarity.masked_fill(~same_work, torch.inf).amin(1)
    hardest_non_cover = similarity.masked_fill(same_work, -torch.inf).amax(1)
    return (hardest_non_cover - hardest_cover + margin).relu().mean()
