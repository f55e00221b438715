"""Retrieval metrics, equal to trec_eval's where it has them.

Conventions:

- A higher score is better, and a missing score is the worst.
- Among tied scores, covers come last, so a tie never favours the label.
- A cover that a list lacks counts as never found. When a list holds none, MR1 takes the rank that the
  first cover would have on average if the rest of the collection followed in random order.
- A query with no cover anywhere is not scored.
"""

import numpy as np
import pandas as pd


def cover_ranks(queries: np.ndarray, scores: np.ndarray, relevant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The query and rank (from 1) of every relevant pair, in order of query, then rank."""
    scores = np.where(np.isnan(scores), -np.inf, scores)
    steps = np.diff(queries)
    if not ((steps > 0) | ((steps == 0) & (scores[1:] <= scores[:-1]))).all():
        order = np.argsort(-scores)
        order = order[np.argsort(queries[order], kind="stable")]
        queries, scores, relevant = queries[order], scores[order], relevant[order]
    rows = np.flatnonzero(relevant)
    ties_end = np.flatnonzero(np.append((queries[1:] != queries[:-1]) | (scores[1:] != scores[:-1]), True))
    ends = ties_end[np.searchsorted(ties_end, rows)]
    covers_after = np.searchsorted(ends, ends, "right") - 1 - np.arange(len(rows))
    return queries[rows], ends - covers_after - np.searchsorted(queries, queries[rows]) + 1


def score_queries(
    queries: np.ndarray,
    scores: np.ndarray,
    relevant: np.ndarray,
    covers: np.ndarray,
    *,
    size: int = 0,
    k: int = 100,
) -> pd.DataFrame:
    """Every metric for each query that has a list and a cover, indexed by the query's number.

    ``queries`` (numbers from 0), ``scores`` and ``relevant`` have one entry a pair. ``covers[q]`` is how
    many covers query ``q`` has among the collection's ``size`` candidates, listed or not.
    """
    owners, ranks = cover_ranks(queries, scores, relevant)
    found = np.arange(len(owners)) - np.searchsorted(owners, owners) + 1
    lengths = np.bincount(queries, minlength=len(covers))
    scored = np.flatnonzero((lengths > 0) & (covers > 0))
    total, lengths = covers[scored], lengths[scored]

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, len(covers))[scored]

    first = summed(ranks * (found == 1))
    unlisted = np.maximum(size - lengths, total)
    ideal = np.cumsum(1 / np.log2(np.arange(total.max(initial=0)) + 2))
    metrics = {
        "map": summed(found / ranks) / total,
        "mr1": np.where(first > 0, first, lengths + (unlisted + 1) / (total + 1)),
        "mrr": summed((found == 1) / ranks),
        "p@1": summed(ranks == 1),
        "p@10": summed(ranks <= 10) / 10,
        "map@10": summed((ranks <= 10) * found / ranks) / total,
        f"recall@{k}": summed(ranks <= k) / total,
        "ndcg": summed(1 / np.log2(ranks + 1)) / ideal[total - 1],
        "listed": summed(np.ones(len(ranks))) / total,  # the share of covers that the list holds at all
    }
    return pd.DataFrame(metrics, index=scored)


def ranks_within(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Each pair's rank (from 1) in its query's list. Ties keep the order of the rows."""
    order = np.lexsort((-scores, queries))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order)) - np.searchsorted(queries[order], queries[order]) + 1
    return ranks
