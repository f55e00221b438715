"""Retrieval metrics, equal to trec_eval's where it has them.

A ranking is given as flat arrays with one entry for each pair of a query and a candidate: ``queries`` holds the
query's number (from 0), ``scores`` the pair's score, and ``relevant`` whether the candidate is a cover.

Conventions:

- A higher score is better, and a missing score is the worst.
- Among tied scores, covers come last, so a tie never favours the label.
- A cover that a list lacks counts as never retrieved. MR1 (the mean rank of the first cover) and NAR (the normalised
  average rank) need its rank, and take the one that it would have on average if the rest of the collection followed
  in random order.
- A query with no cover anywhere is not scored.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

_PROBABILITY_BIN_EDGES = [0.02, 0.1, 0.3, 0.5, 0.7, 0.9, 0.98]  # of a reliability diagram


@dataclass(frozen=True)
class Graded:
    """Graded relevance labels, for nDCG."""

    listed: np.ndarray  # the grade of each pair of the ranking
    owners: np.ndarray  # the query of each pair that has a grade, whether the ranking lists it or not
    grades: np.ndarray  # the grade of each of those pairs


def cover_ranks(queries: np.ndarray, scores: np.ndarray, relevant: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the query and the rank (from 1) of every relevant pair, ordered by query and then by rank."""
    if np.isnan(scores.sum()):
        scores = np.where(np.isnan(scores), -np.inf, scores)

    # Pairs below a query's last cover change no cover's rank, so they are dropped before the sort.
    kept = _at_or_above_last_cover(queries, scores, relevant)
    queries, scores, relevant = queries[kept], scores[kept], relevant[kept]
    if not _is_sorted(queries, scores):
        order = _order_by_query_and_score(queries, scores)
        queries, scores, relevant = queries[order], scores[order], relevant[order]

    # Each cover moves to the end of its run of tied scores, less one place for each later cover in the run.
    cover_rows = np.flatnonzero(relevant)
    differs_from_next = (queries[1:] != queries[:-1]) | (scores[1:] != scores[:-1])
    tie_ends = np.flatnonzero(np.append(differs_from_next, True))
    cover_tie_ends = tie_ends[np.searchsorted(tie_ends, cover_rows)]
    later_tied_covers = np.searchsorted(cover_tie_ends, cover_tie_ends, "right") - 1 - np.arange(len(cover_rows))
    positions = cover_tie_ends - later_tied_covers

    cover_queries = queries[cover_rows]
    return cover_queries, positions - _group_starts(queries)[cover_queries] + 1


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
    """Compute every metric for each query that has a cover. The table is indexed by the query's number.

    Args:
        queries: The query of each pair.
        scores: The score of each pair.
        relevant: Whether each pair is a cover.
        covers: For each query number, how many covers the collection holds, listed or not.
        size: The number of candidates in the collection, which MR1 and NAR need for covers that are not listed.
        k: The depth of recall.
        graded: Grades for nDCG. Without them, every cover has a gain of 1.
        unlisted: Also score the queries that have no pairs.
    """
    # These have an entry for each listed cover.
    cover_queries, ranks = cover_ranks(queries, scores, relevant)
    covers_so_far = np.arange(len(cover_queries)) - _group_starts(cover_queries)[cover_queries] + 1
    is_first_cover = covers_so_far == 1

    pair_counts = np.bincount(queries, minlength=len(covers))
    scored_queries = np.flatnonzero(((pair_counts > 0) | unlisted) & (covers > 0))

    def sum_by_query(cover_values: np.ndarray) -> np.ndarray:
        return np.bincount(cover_queries, cover_values, len(covers))[scored_queries]

    # These have an entry for each scored query.
    list_lengths = pair_counts[scored_queries]
    total_covers = covers[scored_queries]
    listed_covers = sum_by_query(np.ones(len(ranks)))
    unlisted_covers = total_covers - listed_covers
    collection_sizes = np.where(list_lengths > 0, size, size or len(covers) - 1)
    listed_non_covers = list_lengths - listed_covers
    unlisted_non_covers = np.maximum(collection_sizes - list_lengths - unlisted_covers, 0)

    first_rank = sum_by_query(ranks * is_first_cover)  # 0 if no cover is listed
    expected_first_rank = list_lengths + 1 + unlisted_non_covers / (total_covers + 1)

    # NAR is the percentage of the non-covers that rank above a cover, averaged over the query's covers.
    above_listed_covers = sum_by_query(ranks - covers_so_far)
    above_unlisted_covers = unlisted_covers * (listed_non_covers + unlisted_non_covers / 2)
    non_covers = (listed_non_covers + unlisted_non_covers).clip(1)

    ideal_dcg_by_count = np.cumsum(1 / np.log2(np.arange(total_covers.max(initial=0)) + 2))
    metrics = {
        "map": sum_by_query(covers_so_far / ranks) / total_covers,
        "mr1": np.where(first_rank > 0, first_rank, expected_first_rank),
        "nar": 100 * (above_listed_covers + above_unlisted_covers) / total_covers / non_covers,
        "mrr": sum_by_query(is_first_cover / ranks),
        "p@1": sum_by_query(ranks == 1),
        "p@10": sum_by_query(ranks <= 10) / 10,
        "map@10": sum_by_query((ranks <= 10) * covers_so_far / ranks) / total_covers,
        f"recall@{k}": sum_by_query(ranks <= k) / total_covers,
        "ndcg": sum_by_query(1 / np.log2(ranks + 1)) / ideal_dcg_by_count[total_covers - 1],
        "listed": listed_covers / total_covers,  # the share of covers that the list holds at all
    }
    if graded:
        metrics["ndcg"] = _graded_ndcg(queries, scores, graded, len(covers))[scored_queries]
    return pd.DataFrame(metrics, index=scored_queries)


def count_decisions(queries: np.ndarray, accepted: np.ndarray, relevant: np.ndarray, query_count: int) -> pd.DataFrame:
    """Count, for each query, the accepted pairs that are covers (``hits``) and that are not (``false_alarms``)."""
    hits = np.bincount(queries[accepted & relevant], minlength=query_count)
    false_alarms = np.bincount(queries[accepted & ~relevant], minlength=query_count)
    return pd.DataFrame({"hits": hits, "false_alarms": false_alarms})


def pooled_decisions(decisions: pd.DataFrame) -> dict[str, float]:
    """Compute precision, recall and false alarms over all queries, from their hits, false alarms and covers."""
    hits = int(decisions["hits"].sum())
    false_alarms = int(decisions["false_alarms"].sum())
    covers = int(decisions["covers"].sum())
    accepted = hits + false_alarms
    return {
        "precision": hits / accepted if accepted else np.nan,
        "recall": hits / covers if covers else np.nan,
        "false_alarms": false_alarms,
    }


def precision_recall(scores: np.ndarray, relevant: np.ndarray, total_covers: int) -> pd.DataFrame:
    """Compute the precision-recall curve of all queries' pairs together, with each cover's score as a threshold."""
    has_score = ~np.isnan(scores)
    scores, relevant = scores[has_score], relevant[has_score]
    thresholds = np.unique(scores[relevant])[::-1]
    hits = _count_at_least(scores[relevant], thresholds)
    accepted = _count_at_least(scores, thresholds)
    return pd.DataFrame({"recall": hits / total_covers, "precision": hits / accepted})


def reliability(probabilities: np.ndarray, relevant: np.ndarray) -> pd.DataFrame:
    """Compute a reliability diagram, with a row for each bin of probability.

    The columns are the mean probability (``predicted``), the share of covers (``observed``) and the count (``pairs``).
    """
    bins = np.digitize(probabilities, _PROBABILITY_BIN_EDGES)
    pairs = pd.DataFrame({"predicted": probabilities, "observed": relevant}).dropna()
    pairs_by_bin = pairs.groupby(bins[~np.isnan(probabilities)])
    return pairs_by_bin.mean().assign(pairs=pairs_by_bin.size())


def ranks_within(queries: np.ndarray, scores: np.ndarray, ties: np.ndarray | None = None) -> np.ndarray:
    """Return each pair's rank (from 1) in its query's list.

    Equal scores are ordered by ``ties``, lowest first, and after that keep the order of the rows.
    """
    sort_keys = (-scores, queries) if ties is None else (ties, -scores, queries)
    order = np.lexsort(sort_keys)
    sorted_queries = queries[order]
    list_starts = np.searchsorted(sorted_queries, sorted_queries)
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order)) - list_starts + 1
    return ranks


def _at_or_above_last_cover(queries: np.ndarray, scores: np.ndarray, relevant: np.ndarray) -> np.ndarray:
    """Return the rows of the pairs that score at least as much as their query's lowest cover."""
    cover_rows = np.flatnonzero(relevant)
    lowest_cover_score = np.full(queries.max(initial=0) + 1, np.inf)
    np.minimum.at(lowest_cover_score, queries[cover_rows], scores[cover_rows])
    return np.flatnonzero(scores >= lowest_cover_score.take(queries))


def _is_sorted(queries: np.ndarray, scores: np.ndarray) -> bool:
    """Return whether the pairs are in order of query, and then of falling score."""
    query_steps = np.diff(queries)
    starts_next_query = query_steps > 0
    continues_list = (query_steps == 0) & (scores[1:] <= scores[:-1])
    return bool((starts_next_query | continues_list).all())


def _order_by_query_and_score(queries: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the order that sorts pairs by query, and then by falling score.

    It uses two of NumPy's fastest sorts in place of ``lexsort``. The second sorts 64-bit keys, whose upper half is the
    query and whose lower half is the pair's position by score.
    """
    by_score = np.argsort(-scores)
    keys = (queries[by_score].astype(np.int64) << 32) + np.arange(len(by_score))
    return by_score[np.sort(keys) & 0xFFFFFFFF]


def _group_starts(sorted_numbers: np.ndarray) -> np.ndarray:
    """Return, for each number from 0, the position at which its run starts in a sorted array."""
    counts = np.bincount(sorted_numbers)
    return np.cumsum(counts) - counts


def _count_at_least(values: np.ndarray, thresholds: np.ndarray) -> np.ndarray:
    return len(values) - np.sort(values).searchsorted(thresholds)


def _graded_ndcg(queries: np.ndarray, scores: np.ndarray, graded: Graded, query_count: int) -> np.ndarray:
    ideal_dcg = _dcg(graded.owners, graded.grades, graded.grades, query_count)
    return _dcg(queries, scores, graded.listed, query_count) / ideal_dcg.clip(1e-9)


def _dcg(queries: np.ndarray, scores: np.ndarray, grades: np.ndarray, query_count: int) -> np.ndarray:
    """Compute each query's discounted cumulative gain. Among tied scores, the lower grade comes first."""
    ranks = ranks_within(queries, scores, ties=grades)
    return np.bincount(queries, grades / np.log2(ranks + 1), query_count)
