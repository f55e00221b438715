"""Covers of covers: diffusion over the graph of likely covers (after Serrà et al. 2012).

Each query has a graph of its own: the query, its likeliest covers (its anchors), and its best candidates. So a query
gets the same answer alone, among others, or against an index, and one with no likely cover costs nothing.
"""

from collections.abc import Callable

import numpy as np

from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within

_MAX_ANCHORS = 4  # for each query
_LINKED_CANDIDATES = 150  # how many of a query's best candidates are linked to its anchors
_EDGE_MIDPOINT = 3.4  # the summary at which an edge weighs a half
_EDGE_STEEPNESS = 2.0  # of the logistic curve from a summary to an edge's weight
_MIN_ANCHOR_WEIGHT = 0.08  # a candidate with a lighter edge to the query is no anchor


def diffusion_gains(
    pairs: Pairs, summary: np.ndarray, summarise: Callable[[Pairs], np.ndarray] | None, may_anchor: np.ndarray
) -> np.ndarray:
    """Return how much each pair's ``summary`` gains by way of its query's anchors.

    Half of the gain comes from a mean over both tracks' neighbourhoods, and half from the best chain of query, anchor
    and candidate. The pairs are sorted by query. ``summarise`` gives the summary of other pairs, if they can be scored.
    ``may_anchor`` must be false for a candidate that holds other works as well.
    """
    ranks = ranks_within(pairs.queries, summary)
    is_likely_cover = (ranks <= _MAX_ANCHORS) & (_edge_weights(summary) >= _MIN_ANCHOR_WEIGHT)
    anchors = np.flatnonzero(may_anchor & is_likely_cover)
    if summarise is None or not len(anchors):
        return np.where(np.isnan(summary), summary, 0)

    targets = np.flatnonzero((ranks <= _LINKED_CANDIDATES) & ~np.isnan(summary))
    link_anchors, link_targets = _links(pairs.queries, anchors, targets)
    link_summary = summarise(Pairs(pairs.candidates[link_anchors], pairs.candidates[link_targets]))
    is_scored = ~np.isnan(link_summary)
    link_anchors = link_anchors[is_scored]
    link_targets = link_targets[is_scored]
    link_summary = link_summary[is_scored]

    # A chain is no stronger than its weaker link, or a track that merely resembles the query would bring in its covers.
    chains = np.minimum(link_summary, summary[link_anchors])
    over_query_neighbours = _mean_with_links(summary, link_targets, chains, _edge_weights(summary[link_anchors]))
    averaged_chains = np.minimum(link_summary, over_query_neighbours[link_anchors])
    over_both = _mean_with_links(over_query_neighbours, link_targets, averaged_chains, _edge_weights(link_summary))
    best_chain = summary.copy()
    np.maximum.at(best_chain, link_targets, chains)
    return ((over_both + best_chain) / 2 - summary).astype(np.float32)


def _links(queries: np.ndarray, anchors: np.ndarray, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Link each anchor to every other target in its query's list, and return each link's anchor and target.

    Anchors and targets are positions among the pairs, whose ``queries`` are sorted.
    """
    starts = queries[targets].searchsorted(queries[anchors], "left")
    ends = queries[targets].searchsorted(queries[anchors], "right")
    link_anchors = np.repeat(anchors, ends - starts)
    link_targets = targets[np.concatenate(list(map(np.arange, starts, ends)))]
    is_distinct = link_anchors != link_targets
    return link_anchors[is_distinct], link_targets[is_distinct]


def _mean_with_links(
    values: np.ndarray, link_targets: np.ndarray, link_values: np.ndarray, link_weights: np.ndarray
) -> np.ndarray:
    """Average each pair's value, which weighs 1, with the values of the links that end at the pair."""
    weighted_sums = values + np.bincount(link_targets, link_weights * link_values, len(values))
    total_weights = 1 + np.bincount(link_targets, link_weights, len(values))
    return weighted_sums / total_weights


def _edge_weights(summary: np.ndarray) -> np.ndarray:
    """Approximate the probability that a pair with this summary is a cover."""
    return 1 / (1 + np.exp(-_EDGE_STEEPNESS * (summary.clip(-10, 20) - _EDGE_MIDPOINT)))
