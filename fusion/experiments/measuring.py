"""Measuring one ranking, from coverfuse or from another system, against the labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coverfuse.data.labels import Labels
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Embeddings, System
from coverfuse.eval.metrics import count_decisions, precision_recall, ranks_within, reliability, score_queries

WORST = 6  # the number of worst queries whose lists are kept, for a report to show
_CURVE_MIN_PAIRS = 1000  # of a block's best pairs, a precision-recall curve keeps this many
_CURVE_PAIRS_PER_COVER = 50  # and this many more for each cover; beyond them, precision is too low to draw


@dataclass(frozen=True)
class Block:
    """The whole ranked lists of some queries. The arrays have an entry for each pair."""

    pairs: Pairs
    scores: np.ndarray  # higher is better
    probabilities: np.ndarray | None = None
    sign: float = 1  # -1 if the system wrote distances, which were negated to make ``scores``

    def accepted(self, threshold: float) -> np.ndarray:
        """Return whether each pair reaches a threshold on its probability or, without one, on its score as written."""
        if self.probabilities is not None:
            return self.probabilities >= threshold
        return self.scores >= self.sign * threshold


@dataclass(frozen=True)
class Protocol:
    """The labels and queries on which every ranking is measured, and what is measured."""

    labels: Labels
    queries: np.ndarray  # a mask of the tracks
    k: int = 100  # the depth of recall
    threshold: float | None = None  # at which to count hits and false alarms
    own_queries: bool = False  # whether a query that a ranking lacks is skipped, instead of counting 0
    in_detail: bool = False  # whether to keep what figures and the cases of the worst queries need


@dataclass
class Measured:
    """One ranking's results."""

    metrics: pd.DataFrame  # indexed by the query's row in the tracks
    facts: dict[str, str] = field(default_factory=dict)  # more cells for its row of the results, such as its kind
    decisions: pd.DataFrame | None = None  # counts at the threshold, by query, also for queries that have no cover
    curve: pd.DataFrame | None = None  # precision against recall
    calibration: pd.DataFrame | None = None  # the reliability diagram of its probabilities
    worst: pd.DataFrame | None = None  # the lists of its worst queries
    missing_queries: int = 0  # the number of queries with a cover for which it has no list


def measure(protocol: Protocol, block: Block, **facts: str) -> Measured:
    """Measure a ranking that is all in one block."""
    accumulator = _Accumulator(protocol)
    accumulator.add(block)
    return accumulator.finish(**facts)


def measure_system(
    protocol: Protocol, system: System, lists: Iterable[tuple[Pairs, np.ndarray]], titles: Sequence[str]
) -> Iterator[tuple[str, Measured]]:
    """Measure each of an outside system's rankings, and return each with its title.

    ``lists`` yields blocks of pairs with their scores, of shape (pairs, titles).
    """
    accumulators = [_Accumulator(protocol) for _ in titles]
    for pairs, scores in lists:
        for accumulator, column, sign in zip(accumulators, scores.T, system.signs, strict=True):
            accumulator.add(Block(pairs, column, sign=float(sign)))

    if isinstance(system, Embeddings):
        all_facts = [{"compared_by": comparison} for comparison in system.describe()]
    else:
        all_facts = [{} for _ in titles]
    results = [accumulator.finish(**facts) for accumulator, facts in zip(accumulators, all_facts, strict=True)]
    return zip(titles, results, strict=True)


class _Accumulator:
    """Measures a ranking block by block, so that a matrix of every pair is never held as lists."""

    def __init__(self, protocol: Protocol):
        self.protocol = protocol
        self.covers = np.where(protocol.queries, protocol.labels.covers, 0)  # for each track, as a query
        self.decisions = pd.DataFrame({"hits": 0, "false_alarms": 0, "covers": self.covers})
        self.has_decisions = np.zeros(len(self.covers), bool)
        # Each of these lists gains an item for each block.
        self.metrics: list[pd.DataFrame] = []
        self.top_pairs: list[pd.DataFrame] = []
        self.worst_lists: list[pd.DataFrame] = []
        self.complete_from = -np.inf  # ``top_pairs`` holds every pair that scores this or more

    def add(self, block: Block) -> None:
        """Measure one more block. No query may be in two blocks."""
        pairs = block.pairs
        relevant = self.protocol.labels.relevant(pairs)
        metrics = self._score(pairs, block.scores, relevant, self.covers)
        self.metrics.append(metrics)
        if self.protocol.threshold is not None:
            accepted = block.accepted(self.protocol.threshold)
            counts = count_decisions(pairs.queries, accepted, relevant, len(self.covers))
            self.decisions[["hits", "false_alarms"]] += counts
            self.has_decisions[pairs.queries] = True
        if self.protocol.in_detail:
            self._keep_details(block, relevant, metrics)

    def finish(self, **facts: str) -> Measured:
        """Combine the blocks into the ranking's results."""
        protocol = self.protocol
        missing_covers = self.covers.copy()  # left above 0 for the queries that have covers, but no list
        for metrics in self.metrics:
            missing_covers[metrics.index] = 0
        missing_queries = int(np.count_nonzero(missing_covers))

        tables = list(self.metrics)
        if missing_queries and not protocol.own_queries:
            tables.append(self._score_empty_lists(missing_covers))
        if not tables:  # the result has no rows, but needs its columns
            tables.append(self._score_empty_lists(np.zeros_like(missing_covers)))
        measured = Measured(pd.concat(tables).sort_index(), facts, missing_queries=missing_queries)

        if protocol.threshold is not None:
            is_counted = protocol.queries & self.has_decisions if protocol.own_queries else protocol.queries
            measured.decisions = self.decisions[is_counted]
        if self.top_pairs:
            self._add_details(measured)
        return measured

    def _score(
        self, pairs: Pairs, scores: np.ndarray, relevant: np.ndarray, covers: np.ndarray, *, unlisted: bool = False
    ) -> pd.DataFrame:
        labels = self.protocol.labels
        return score_queries(
            pairs.queries,
            scores,
            relevant,
            covers,
            size=labels.size,
            k=self.protocol.k,
            graded=labels.graded(pairs),
            unlisted=unlisted,
        )

    def _score_empty_lists(self, covers: np.ndarray) -> pd.DataFrame:
        """Compute the metrics of an empty list, for each query that has any ``covers``."""
        empty = np.zeros(0, int)
        return self._score(Pairs(empty, empty), empty, np.zeros(0, bool), covers, unlisted=True)

    def _keep_details(self, block: Block, relevant: np.ndarray, metrics: pd.DataFrame) -> None:
        """Keep a block's best pairs, for the curves, and the lists of its worst queries."""
        table = pd.DataFrame(
            {
                "query": block.pairs.queries,
                "candidate": block.pairs.candidates,
                "score": block.scores,
                "relevant": relevant,
                "probability": np.nan if block.probabilities is None else block.probabilities,
            }
        )
        table = table[self.protocol.queries[block.pairs.queries]]

        top_pairs = table
        depth = _CURVE_MIN_PAIRS + _CURVE_PAIRS_PER_COVER * int(relevant.sum())
        if len(table) > depth and block.probabilities is None:  # a reliability diagram needs every pair
            top_pairs = table.nlargest(depth, "score")
            self.complete_from = max(self.complete_from, top_pairs["score"].min())
        self.top_pairs.append(top_pairs)

        worst_queries = metrics["map"].nsmallest(WORST).index
        worst = table[table["query"].isin(worst_queries)]
        ranks = ranks_within(worst["query"].to_numpy(), worst["score"].to_numpy(), worst["relevant"].to_numpy())
        self.worst_lists.append(worst.assign(rank=ranks))

    def _add_details(self, measured: Measured) -> None:
        """Fill in the precision-recall curve, the reliability diagram and the lists of the worst queries."""
        top_pairs = pd.concat(self.top_pairs)
        complete = top_pairs[top_pairs["score"] >= self.complete_from]
        total_covers = int(self.covers[measured.metrics.index].sum())
        measured.curve = precision_recall(complete["score"].to_numpy(), complete["relevant"].to_numpy(), total_covers)
        if top_pairs["probability"].notna().any():
            measured.calibration = reliability(top_pairs["probability"].to_numpy(), top_pairs["relevant"].to_numpy())
        measured.worst = pd.concat(self.worst_lists)
