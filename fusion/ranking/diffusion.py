"""Covers of covers: diffusion over the graph of likely covers (after Serrà et al. 2012).

The graph is each query's own: the query, its likeliest covers (its anchors), and its best candidates. So a query gets
the same answer alone, among others, or against an index, and one with no likely cover costs nothing.
"""

from collections.abc import Callable

import numpy as np

from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within

_ANCHORS, _DEPTH = 4, 150  # for each query: the most anchors, and how many candidates are linked to them
_EVEN, _STEEPNESS, _WEAKEST = 3.4, 2.0, 0.08  # an edge weighs a half at this summary; a lighter one makes no anchor


def diffusion_gains(
    pairs: Pairs, summary: np.ndarray, link: Callable[[Pairs], np.ndarray] | None, may_anchor: np.ndarray
) -> np.ndarray:
    """How much each pair's ``summary`` gains by way of anchors: half by its mean over both tracks' neighbourhoods,
    and half by its best chain.

    ``link`` gives the summary of any other pairs, if that can be had. The pairs are sorted by query. A candidate
    that holds other works as well must not be among those that ``may_anchor``.
    """
    gains, ranks = np.where(np.isnan(summary), summary, 0), ranks_within(pairs.queries, summary)
    anchors = np.flatnonzero(may_anchor & (ranks <= _ANCHORS) & (_edge(summary) >= _WEAKEST))
    if link is None or not len(anchors):
        return gains
    near = np.flatnonzero((ranks <= _DEPTH) & ~np.isnan(summary))
    firsts, lasts = (pairs.queries[near].searchsorted(pairs.queries[anchors], side) for side in ("left", "right"))
    via = np.repeat(anchors, lasts - firsts)  # each link runs from an anchor's row to another row of its list
    to = near[np.concatenate(list(map(np.arange, firsts, lasts)))]
    via, to = via[via != to], to[via != to]
    onward = link(Pairs(pairs.candidates[via], pairs.candidates[to]))
    via, to, onward = (part[~np.isnan(onward)] for part in (via, to, onward))

    def averaged(own: np.ndarray, weights: np.ndarray, others: np.ndarray) -> np.ndarray:
        return (own + np.bincount(to, weights * others, len(own))) / (1 + np.bincount(to, weights, len(own)))

    # A chain is no stronger than its weaker link, or a mere likeness would bring in all of its own covers.
    from_query = averaged(summary, _edge(summary[via]), np.minimum(onward, summary[via]))
    from_both = averaged(from_query, _edge(onward), np.minimum(onward, from_query[via]))
    best_chain = summary.copy()
    np.maximum.at(best_chain, to, np.minimum(onward, summary[via]))
    return ((from_both + best_chain) / 2 - summary).astype(np.float32)


def _edge(summary: np.ndarray) -> np.ndarray:
    """About the probability that a pair of this summary is a cover."""
    return 1 / (1 + np.exp(-_STEEPNESS * (summary.clip(-10, 20) - _EVEN)))
