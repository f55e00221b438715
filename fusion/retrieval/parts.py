"""Judging stretches of recordings, so that a work is found where it fills only a part of a long one."""

from collections.abc import Callable

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.passages import Passage
from coverfuse.ranking.calibration import probabilities
from coverfuse.retrieval.cutting import HOP, LONG, WINDOW, durations, windows_of, with_cuts
from coverfuse.retrieval.shortlist import is_large, shortlist

_LONG_IN_BULK = 480  # an eighth of all songs are LONG, which is too many for a large job to look into
_AT_ONCE, _DEPTH, _KEPT = 2000, 50, 20  # stretches; and for each, the neighbours by each scorer and the pairs kept
_PASSAGES, _SEAM = 3, 3  # of each scorer; and the seconds that may lie between a verse and its repeat
_FEWEST = 30  # a stretch is no likelier to be of a given track because the catalogue has fewer than these
_SURE = 12  # a log ratio that needs no help
Judge = Callable[[Catalogue, Pairs], np.ndarray]  # the log ratio of each pair


def judge_spans(catalogue: Catalogue, spans: pd.DataFrame, judge: Judge, excluded: Pairs) -> pd.DataFrame:
    """Each span, under its index, with its likeliest ``candidate`` rows and their ``log_ratio`` and ``probability``.

    A span is not compared with a track that its own is ``excluded`` from.
    """
    found, size = [], max(_FEWEST, int(catalogue.offered.sum()))
    for part in (spans[start : start + _AT_ONCE] for start in range(0, len(spans), _AT_ONCE)):
        cut, rows = with_cuts(catalogue, part)
        pairs = shortlist(cut, rows, _DEPTH)
        sources = Pairs(part["row"].to_numpy()[pairs.queries - rows[0]], pairs.candidates)
        if len(pairs := pairs[~np.isin(sources.keys(), excluded.keys())]):
            log_ratios = judge(cut, pairs)
            kept = ranks_within(pairs.queries, log_ratios) <= _KEPT
            chances = probabilities(pairs.queries, log_ratios, size)
            judged = {"candidate": pairs.candidates[kept], "log_ratio": log_ratios[kept], "probability": chances[kept]}
            found.append(part.iloc[pairs.queries[kept] - rows[0]].assign(**judged))
    return pd.concat(found) if found else spans[:0].assign(candidate=0, log_ratio=0.0, probability=0.0)


def aligned_passages(view: View, query: int, candidate: int) -> list[Passage]:
    """The best few by each scorer that has both rows."""
    ours, theirs = view.positions(np.array([query, candidate])).tolist()
    scorers = (scorer for scorer in view.named_scorers().values() if scorer.present[ours] and scorer.present[theirs])
    return [own for scorer in scorers for own in scorer.align(ours, theirs, _PASSAGES)]


def strongest(passages: list[Passage], around: tuple[float, float] = (0, np.inf)) -> Passage | None:
    """The strongest passage that runs into these seconds of the query, widened by others that stand out."""
    found = [own for own in passages if own.start < around[1] and own.end > around[0]]
    found.sort(key=lambda own: -own.strength)
    if not found:
        return None
    best = found[0]
    touching = [own for own in found if own.start < best.end + _SEAM and own.end > best.start - _SEAM]
    agreeing = [own for own in touching if own is best or own.strength >= 1]
    start, end = min(own.start for own in agreeing), max(own.end for own in agreeing)
    timed = next((own for own in [*agreeing, *found] if not np.isnan(own.candidate_start)), best)
    their_start, their_end = timed.candidate_start + start - timed.start, timed.candidate_end + end - timed.end
    return Passage(start, end, np.maximum(their_start, 0), their_end, best.strength)


class Parts:
    """The log ratios that pairs have by a part of a long recording, each less what choosing that part could gain."""

    def __init__(self, catalogue: Catalogue, queries: np.ndarray, judge: Judge):
        self.catalogue, self.judge, seconds = catalogue, judge, durations(catalogue, queries)
        self.long, hop = (_LONG_IN_BULK, WINDOW) if is_large(len(queries)) else (LONG, WINDOW // 2)
        self.scanned = queries[seconds > self.long]
        windows = windows_of(self.scanned, seconds[seconds > self.long], hop)
        found = judge_spans(catalogue, windows, judge, Pairs(self.scanned, self.scanned))
        counts = windows["row"].value_counts()[found["row"]].to_numpy()
        keys = Pairs(found["row"].to_numpy(), found["candidate"].to_numpy()).keys()
        means = np.log(pd.Series(np.exp(found["log_ratio"].to_numpy().clip(-30, 60)) / counts).groupby(keys).sum())
        self.known = means[means > 0]

    def proposed(self, queries: np.ndarray) -> Pairs:
        """The pairs of these queries that a shortlist of whole tracks may lack."""
        pairs = Pairs.from_keys(self.known.index.to_numpy(np.int64))
        pairs = Pairs.union([pairs, pairs.swapped()])
        return pairs[np.isin(pairs.queries, queries) & self.catalogue.offered[pairs.candidates]]

    def raised(self, pairs: Pairs, log_ratios: np.ndarray) -> np.ndarray:
        """The pairs' log ratios as wholes, or by a part where that is more."""
        for keys in (pairs.keys(), pairs.swapped().keys()) if len(self.known) else ():
            log_ratios = np.fmax(log_ratios, self.known.reindex(keys).to_numpy())
        hopeful = (ranks_within(pairs.queries, log_ratios) <= _KEPT / 2) & (log_ratios < _SURE)
        places = np.flatnonzero(hopeful & ~np.isin(pairs.candidates, self.scanned))
        rows, numbers = np.unique(pairs.candidates[places], return_inverse=True)
        seconds = durations(self.catalogue, rows)[numbers]
        if len(places := places[seconds > self.long]):
            log_ratios = log_ratios.copy()
            by_part = self._by_best_part(pairs[places]) - np.log(seconds[seconds > self.long] / (WINDOW + HOP))
            log_ratios[places] = np.fmax(log_ratios[places], by_part)
        return log_ratios

    def _by_best_part(self, pairs: Pairs) -> np.ndarray:
        """Of pairs whose candidate is long: the query against the passage of it that aligns best."""
        view, log_ratios = self.catalogue.view(pairs.rows()), np.full(len(pairs), np.nan)
        spans = {}
        for place, (query, candidate) in enumerate(zip(pairs.queries, pairs.candidates, strict=True)):
            if (passage := strongest(aligned_passages(view, candidate, query))) and passage.strength >= 1:
                spans[place] = candidate, passage.start, passage.end
        if spans:
            cut, rows = with_cuts(self.catalogue, pd.DataFrame(spans.values(), columns=["row", "start", "end"]))
            log_ratios[list(spans)] = self.judge(cut, Pairs(rows, pairs.queries[list(spans)]))
        return log_ratios
