"""Retrieval metrics, equal to trec_eval's where it has them.

Conventions:

- A higher score is better, and a missing score is the worst.
- Among tied scores, covers come last, so a tie never favours the label.
- A cover that a list lacks counts as never found. MR1 and NAR, which need its rank, take the one that it would
  have on average if the rest of the collection followed in random order.
- A query with no cover anywhere is not scored.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd


@dataclass(frozen=True)
class Graded:
    """Grades for nDCG: of each listed pair, and of all the pairs that have one, with their queries."""

    listed: np.ndarray
    owners: np.ndarray
    grades: np.ndarray


def cover_ranks(queries: np.ndarray, scores: np.ndarray, relevant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The query and rank (from 1) of every relevant pair, in order of query, then rank."""
    scores = np.where(np.isnan(scores), -np.inf, scores) if np.isnan(scores.sum()) else scores
    rows = np.flatnonzero(relevant)
    lowest = np.full(queries.max(initial=0) + 1, np.inf)
    np.minimum.at(lowest, queries[rows], scores[rows])
    ahead = np.flatnonzero(scores >= lowest.take(queries))  # what lies below a query's last cover moves no rank
    queries, scores, relevant = queries[ahead], scores[ahead], relevant[ahead]
    steps = np.diff(queries)
    if not ((steps > 0) | ((steps == 0) & (scores[1:] <= scores[:-1]))).all():
        order = _best_first(queries, scores)
        queries, scores, relevant = queries[order], scores[order], relevant[order]
    rows = np.flatnonzero(relevant)
    ties_end = np.flatnonzero(np.append((queries[1:] != queries[:-1]) | (scores[1:] != scores[:-1]), True))
    ends = ties_end[np.searchsorted(ties_end, rows)]
    covers_after = np.searchsorted(ends, ends, "right") - 1 - np.arange(len(rows))
    return queries[rows], ends - covers_after - _starts(queries)[queries[rows]] + 1


def score_queries(
    queries: np.ndarray,
    scores: np.ndarray,
    relevant: np.ndarray,
    covers: np.ndarray,
    *,
    size: int = 0,
    k: int = 100,
    graded: Graded | None = None,
    unlisted: bool = False,
) -> pd.DataFrame:
    """Every metric for each query that has a cover and, unless ``unlisted``, a list. The index is its number.

    ``queries`` (numbers from 0), ``scores`` and ``relevant`` have one entry a pair. ``covers[q]`` is how
    many covers query ``q`` has among the collection's ``size`` candidates, listed or not.
    """
    owners, ranks = cover_ranks(queries, scores, relevant)
    found = np.arange(len(owners)) - _starts(owners)[owners] + 1
    lengths = np.bincount(queries, minlength=len(covers))
    scored = np.flatnonzero(((lengths > 0) | unlisted) & (covers > 0))
    total, lengths = covers[scored], lengths[scored]

    def summed(values: np.ndarray) -> np.ndarray:
        return np.bincount(owners, values, len(covers))[scored]

    first, listed = summed(ranks * (found == 1)), summed(np.ones(len(ranks)))
    sizes = np.where(lengths > 0, size, size or len(covers) - 1)
    strangers_left = np.maximum(sizes - lengths - (total - listed), 0)
    strangers_ahead = summed(ranks - found) + (total - listed) * (lengths - listed + strangers_left / 2)
    ideal = np.cumsum(1 / np.log2(np.arange(total.max(initial=0)) + 2))
    metrics = {
        "map": summed(found / ranks) / total,
        "mr1": np.where(first > 0, first, lengths + 1 + strangers_left / (total + 1)),
        "nar": 100 * strangers_ahead / total / (lengths - listed + strangers_left).clip(1),
        "mrr": summed((found == 1) / ranks),
        "p@1": summed(ranks == 1),
        "p@10": summed(ranks <= 10) / 10,
        "map@10": summed((ranks <= 10) * found / ranks) / total,
        f"recall@{k}": summed(ranks <= k) / total,
        "ndcg": summed(1 / np.log2(ranks + 1)) / ideal[total - 1],
        "listed": listed / total,  # the share of covers that the list holds at all
    }
    if graded:
        best = _gain(graded.owners, graded.grades, graded.grades, len(covers))
        metrics["ndcg"] = (_gain(queries, scores, graded.listed, len(covers)) / best.clip(1e-9))[scored]
    return pd.DataFrame(metrics, index=scored)


def count_decisions(queries: np.ndarray, accepted: np.ndarray, relevant: np.ndarray, count: int) -> pd.DataFrame:
    """For each of ``count`` queries, the covers (``hits``) and the other pairs (``false_alarms``) that are accepted."""
    kinds = {"hits": accepted & relevant, "false_alarms": accepted & ~relevant}
    return pd.DataFrame({name: np.bincount(queries[own], minlength=count) for name, own in kinds.items()})


def pooled_decisions(decisions: pd.DataFrame) -> dict[str, float]:
    """Over all queries, from their ``hits``, ``false_alarms`` and ``covers``."""
    hits, false_alarms, covers = (int(decisions[name].sum()) for name in ("hits", "false_alarms", "covers"))
    precision = hits / (hits + false_alarms) if hits + false_alarms else np.nan
    return {"precision": precision, "recall": hits / covers if covers else np.nan, "false_alarms": false_alarms}


def precision_recall(scores: np.ndarray, relevant: np.ndarray, covers: int) -> pd.DataFrame:
    """Both, over the pairs of all queries, at each threshold that a cover sets."""
    scores, relevant = scores[~np.isnan(scores)], relevant[~np.isnan(scores)]
    thresholds = np.unique(scores[relevant])[::-1]
    hits, accepted = (len(own) - np.sort(own).searchsorted(thresholds) for own in (scores[relevant], scores))
    return pd.DataFrame({"recall": hits / covers, "precision": hits / accepted})


def reliability(probabilities: np.ndarray, relevant: np.ndarray) -> pd.DataFrame:
    """For bands of predicted probability: its mean, the share of pairs that are covers, and their number."""
    bands = np.digitize(probabilities, [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98])
    pairs = (
        pd.DataFrame({"predicted": probabilities, "observed": relevant})
        .dropna()
        .groupby(bands[~np.isnan(probabilities)])
    )
    return pairs.mean().assign(pairs=pairs.size())


def ranks_within(queries: np.ndarray, scores: np.ndarray, ties: np.ndarray | None = None) -> np.ndarray:
    """Each pair's rank (from 1) in its query's list. Equal scores go by ``ties``, and then keep the rows' order."""
    order = np.lexsort((-scores, queries) if ties is None else (ties, -scores, queries))
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order)) - np.searchsorted(queries[order], queries[order]) + 1
    return ranks


def _best_first(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The order by query and then by score, from two of NumPy's fastest sorts."""
    order = np.argsort(-scores)
    return order[np.sort((queries[order].astype(np.int64) << 32) + np.arange(len(order))) & 0xFFFFFFFF]


def _starts(ordered: np.ndarray) -> np.ndarray:
    counts = np.bincount(ordered)
    return np.cumsum(counts) - counts


def _gain(queries: np.ndarray, scores: np.ndarray, grades: np.ndarray, count: int) -> np.ndarray:
    """Each query's discounted cumulative gain."""
    return np.bincount(queries, grades / np.log2(ranks_within(queries, scores, grades) + 1), count)
