"""Which pairs get scored. A small catalogue is searched in full; in a large one, scorers propose neighbours."""

from collections.abc import Sequence

import numpy as np

from coverfuse.features.base import Scorer
from coverfuse.outside import Lists

SEARCHED_IN_FULL = 600  # candidates
DEPTH = 100  # neighbours from each scorer, at least
_BLOCK_CELLS = 2_000_000


def is_large(candidates: int) -> bool:
    return candidates > SEARCHED_IN_FULL


def shortlist(
    scorers: Sequence[Scorer], queries: np.ndarray, catalogue: np.ndarray, depth: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Pairs, sorted by query. ``catalogue`` marks the candidates; with no ``depth``, all of them are listed."""
    size, everyone = len(catalogue), np.flatnonzero(catalogue)
    in_full = depth is None or len(everyone) <= depth or not is_large(len(everyone))
    found = [] if in_full or depth is None else [nearest(scorer, queries, catalogue, depth) for scorer in scorers]
    proposals = [pairs for pairs in found if pairs is not None]
    # A query for which nothing can be proposed still gets a list, so that it counts against us.
    unanswered = np.setdiff1d(queries, np.concatenate([queries[:0], *(keys // size for keys in proposals)]))
    filler = (unanswered[:, None] * size + everyone[: depth if proposals else None]).ravel()
    listed_queries, candidates = np.divmod(np.unique(np.concatenate([filler, *proposals])), size)
    return listed_queries[listed_queries != candidates], candidates[listed_queries != candidates]


def nearest(scorer: Scorer, queries: np.ndarray, catalogue: np.ndarray, depth: int) -> np.ndarray | None:
    """``query * tracks + candidate`` of each query's neighbours; None if the scorer cannot search."""
    size = len(catalogue)
    if isinstance(scorer, Lists):
        return scorer.keys.to_numpy()[np.isin(scorer.listed[0], queries) & catalogue[scorer.listed[1]]]
    queries, step = queries[scorer.present[queries]], max(1, _BLOCK_CELLS // size)
    depth, keys = min(round(depth * scorer.reach), size), [np.zeros(0, np.int64)]
    for block in (queries[start : start + step] for start in range(0, len(queries), step)):
        if not depth or (similarity := scorer.search(block)) is None:
            return None
        distance = np.where(catalogue & scorer.present & ~np.isnan(similarity), -similarity, np.inf)
        distance[np.arange(len(block)), block] = np.inf
        best = np.argpartition(distance, depth - 1, axis=1)[:, :depth]
        keys.append((block[:, None] * size + best)[np.take_along_axis(distance, best, 1) < np.inf])
    return np.concatenate(keys)
