"""Measuring one ranking, ours or another system's, against the labels."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from coverfuse.data.labels import Labels
from coverfuse.data.pairs import Pairs
from coverfuse.data.systems import Embeddings, System
from coverfuse.eval.metrics import count_decisions, precision_recall, ranks_within, reliability, score_queries

WORST = 6  # queries whose lists are kept, for a report to show
_CURVE_DEPTH = 50  # pairs for each cover, beyond which precision is too low to draw


@dataclass(frozen=True)
class Block:
    """Some queries' whole lists. A threshold applies to the ``probabilities``, or else to the scores as written."""

    pairs: Pairs
    scores: np.ndarray
    probabilities: np.ndarray | None = None
    sign: float = 1  # by which the scores were turned


@dataclass(frozen=True)
class Protocol:
    """The ``queries`` (a mask of rows) on which every ranking is measured, and what is wanted of each."""

    labels: Labels
    queries: np.ndarray
    k: int = 100
    threshold: float | None = None
    own_queries: bool = False  # whether a query that a ranking lacks is passed over, and does not count 0
    in_detail: bool = False  # whether to keep what figures and cases need


@dataclass
class Measured:
    """One ranking's results. Tables are indexed by the query's row."""

    metrics: pd.DataFrame
    facts: dict[str, str] = field(default_factory=dict)  # for its row of the results, such as its kind
    decisions: pd.DataFrame | None = None  # at the threshold, also for queries that have no cover
    curve: pd.DataFrame | None = None  # of precision against recall
    calibration: pd.DataFrame | None = None
    worst: pd.DataFrame | None = None  # the lists of its worst queries
    lacking: int = 0  # queries with a cover that it has no list for


class Measuring:
    """Takes a ranking block by block, so that a matrix of every pair is never held as lists."""

    def __init__(self, protocol: Protocol):
        self.protocol, self.covers = protocol, protocol.labels.covers * protocol.queries
        self.answered = np.zeros(len(self.covers), bool)
        self.metrics: list[pd.DataFrame] = []
        self.decisions = pd.DataFrame({"hits": 0, "false_alarms": 0, "covers": self.covers})
        self.best: list[pd.DataFrame] = []
        self.worst: list[pd.DataFrame] = []

    def add(self, block: Block) -> None:
        pairs, protocol = block.pairs, self.protocol
        relevant = protocol.labels.relevant(pairs)
        self.metrics.append(self._score(pairs, block.scores, relevant))
        if protocol.threshold is not None:
            judged = (block.scores, block.sign) if block.probabilities is None else (block.probabilities, 1)
            accepted = judged[0] >= judged[1] * protocol.threshold
            self.decisions[["hits", "false_alarms"]] += count_decisions(
                pairs.queries, accepted, relevant, len(self.covers)
            )
            self.answered[pairs.queries] = True
        if protocol.in_detail:
            self._keep_details(block, relevant)

    def finish(self, **facts: str) -> Measured:
        protocol, nothing = self.protocol, np.zeros(0, int)
        listed = np.zeros(len(self.covers), bool)
        for part in self.metrics:
            listed[part.index] = True
        lacking = self.covers * ~listed
        if not self.metrics or (lacking.any() and not protocol.own_queries):
            self.metrics.append(
                self._score(Pairs(nothing, nothing), nothing, nothing > 0, lacking * (not protocol.own_queries))
            )
        measured = Measured(pd.concat(self.metrics).sort_index(), facts, lacking=int(np.count_nonzero(lacking)))
        if protocol.threshold is not None:
            measured.decisions = self.decisions[protocol.queries & (self.answered | (not protocol.own_queries))]
        if self.best:
            best = pd.concat(self.best)
            floor = max(part.attrs["floor"] for part in self.best)
            whole = best[best["score"] >= floor]
            covers = int(self.covers[measured.metrics.index].sum())
            measured.curve = precision_recall(whole["score"].to_numpy(), whole["relevant"].to_numpy(), covers)
            if best["probability"].notna().any():
                measured.calibration = reliability(best["probability"].to_numpy(), best["relevant"].to_numpy())
            measured.worst = pd.concat(self.worst)
        return measured

    def _score(
        self, pairs: Pairs, scores: np.ndarray, relevant: np.ndarray, lacking: np.ndarray | None = None
    ) -> pd.DataFrame:
        labels, unlisted = self.protocol.labels, lacking is not None
        covers = self.covers if lacking is None else lacking
        options = {"size": labels.size, "k": self.protocol.k}
        return score_queries(
            pairs.queries, scores, relevant, covers, graded=labels.graded(pairs), unlisted=unlisted, **options
        )

    def _keep_details(self, block: Block, relevant: np.ndarray) -> None:
        table = pd.DataFrame({"query": block.pairs.queries, "candidate": block.pairs.candidates, "score": block.scores})
        table = table.assign(
            relevant=relevant, probability=np.nan if block.probabilities is None else block.probabilities
        )
        table = table[self.protocol.queries[block.pairs.queries]]
        depth = 1000 + _CURVE_DEPTH * int(relevant.sum())
        is_cut = len(table) > depth and block.probabilities is None
        self.best.append(table.nlargest(depth, "score") if is_cut else table)
        self.best[-1].attrs["floor"] = self.best[-1]["score"].min() if is_cut else -np.inf
        worst = table[table["query"].isin(self.metrics[-1]["map"].nsmallest(WORST).index)]
        ranks = ranks_within(*(worst[name].to_numpy() for name in ("query", "score", "relevant")))
        self.worst.append(worst.assign(rank=ranks))


def measure(protocol: Protocol, block: Block, **facts: str) -> Measured:
    measuring = Measuring(protocol)
    measuring.add(block)
    return measuring.finish(**facts)


def measure_system(
    protocol: Protocol, system: System, lists: Iterable[tuple[Pairs, np.ndarray]], titles: Sequence[str]
) -> Iterator[tuple[str, Measured]]:
    """Each of an outside system's rankings, under its title, from its ``lists`` with a column for each."""
    measurings = [Measuring(protocol) for _ in titles]
    for pairs, scores in lists:
        for measuring, own, sign in zip(measurings, scores.T, system.signs, strict=True):
            measuring.add(Block(pairs, own, sign=float(sign)))
    ways = [{"compared_by": way} for way in system.describe()] if isinstance(system, Embeddings) else [{}] * len(titles)
    return ((title, own.finish(**way)) for title, own, way in zip(titles, measurings, ways, strict=True))
