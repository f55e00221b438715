"""What every encoder that learns from works shares: the sampler, MaxMean, and the losses."""

import numpy as np
import torch
from torch import Tensor

from coverfuse.errors import InputError


class WorkSampler:
    """Draws batches of several works with several tracks of each."""

    def __init__(self, works: np.ndarray, *, works_per_batch: int, tracks_per_work: int):
        order = np.argsort(works, kind="stable")
        self.members = np.split(order, np.unique(works[order], return_index=True)[1][1:])
        if len(self.members) < 2:
            raise InputError("training needs at least two works besides those held out for validation")
        self.works_per_batch = min(works_per_batch, len(self.members))
        self.tracks_per_work = tracks_per_work
        # Large works have more to teach, but must not crowd out the rest.
        weights = np.sqrt([len(tracks) - 0.9 for tracks in self.members])
        self.chances = weights / weights.sum()

    def draw(self, generator: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """Track numbers and their work numbers, grouped by work. A small work repeats its tracks."""
        works = generator.choice(len(self.members), self.works_per_batch, replace=False, p=self.chances)
        tracks = [np.resize(generator.permutation(self.members[w]), self.tracks_per_work) for w in works]
        return np.concatenate(tracks), np.repeat(works, self.tracks_per_work)


def max_mean(cosines: Tensor) -> Tensor:
    """MaxMean of (..., query segments, candidate segments): each query segment's best, averaged."""
    return cosines.max(-1).values.float().mean(-1)


def contrastive_loss(similarity: Tensor, works: Tensor, temperature: float) -> Tensor:
    """Cross-entropy of each cover against the batch's other works, from a square similarity matrix."""
    same = works[:, None] == works[None]
    logits = similarity.float() / temperature
    others = logits.masked_fill(same, -torch.inf).logsumexp(1, keepdim=True)
    covers = same & ~torch.eye(len(works), dtype=torch.bool, device=works.device)
    return torch.nn.functional.softplus(others - logits)[covers].mean()


def triplet_loss(similarity: Tensor, works: Tensor, margin: float) -> Tensor:
    """Each row's least similar cover must beat its most similar stranger by ``margin``."""
    same = works[:, None] == works[None]
    hardest_cover = similarity.masked_fill(~same, torch.inf).amin(1)
    hardest_stranger = similarity.masked_fill(same, -torch.inf).amax(1)
    return (hardest_stranger - hardest_cover + margin).relu().mean()
