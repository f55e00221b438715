"""Finds the part of a long recording that best matches another track, so that it can be scored by itself."""

from dataclasses import replace

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.data.pairs import Pairs
from coverfuse.features.base import Modality, Scorer
from coverfuse.retrieval.cutting import WINDOW_SECONDS, windows_of, with_cuts
from coverfuse.retrieval.passages import all_passages, strongest
from coverfuse.runtime.workers import Threads

_PASSAGES = 3  # from each scorer, so that a verse and its repeats make one part
_LARGEST_SHARE = 0.5  # of the long recording. The whole recording's score already shows a larger match.


def best_parts(catalogue: Catalogue, view: View, modality: Modality, pairs: Pairs) -> pd.DataFrame:
    """Return the span (``row``, ``start`` and ``end``) of each pair's query that best matches its candidate.

    The index is the pair's place, and ``share`` is the span's share of its track. A pair may have no such span.
    """
    view = replace(view, scorers={modality.name: view.scorers[modality.name]})
    can_align = any(type(scorer).align is not Scorer.align for scorer in view.scorers[modality.name])
    find = _aligned_spans if can_align else _best_windows
    spans = pd.DataFrame(find(catalogue, view, modality, pairs), columns=["start", "end"]).assign(row=pairs.queries)
    spans["share"] = (spans["end"] - spans["start"]) / view.seconds[view.positions(pairs.queries)]
    return spans[(spans["share"] > 0) & (spans["share"] <= _LARGEST_SHARE)]


def _aligned_spans(catalogue: Catalogue, view: View, modality: Modality, pairs: Pairs) -> np.ndarray:
    """Return (pairs, 2): the start and the end of the query's strongest passage, if it stands out, and else NaN."""

    def align(pair: tuple[int, int]) -> tuple[float, float]:
        passage = strongest(all_passages(view, *pair, _PASSAGES))
        return (passage.start, passage.end) if passage and passage.strength >= 1 else (np.nan, np.nan)

    threads = Threads(catalogue.resources.settings.jobs)
    return np.array(list(threads.map(align, list(zip(pairs.queries, pairs.candidates, strict=True)), "")))


def _best_windows(catalogue: Catalogue, view: View, modality: Modality, pairs: Pairs) -> np.ndarray:
    """Return the same for a modality that cannot align: the window that its first feature scores highest."""
    spans = np.full((len(pairs), 2), np.nan)
    long_rows = np.unique(pairs.queries)
    windows = windows_of(
        long_rows, modality.seconds(catalogue.collection(modality.name, long_rows)), WINDOW_SECONDS // 2
    )
    if windows.empty:
        return spans
    with_windows, window_rows = with_cuts(catalogue, windows, [modality])
    cut_view = with_windows.view(np.append(window_rows, pairs.candidates))
    if not cut_view.scorers:
        return spans
    scorer = cut_view.scorers[modality.name][0]
    positions = cut_view.positions(window_rows)
    windows = windows.assign(position=positions)[scorer.present[positions]]
    by_track = dict(iter(windows.groupby("row")))
    for place, (row, candidate) in enumerate(zip(pairs.queries, cut_view.positions(pairs.candidates), strict=True)):
        if row in by_track and scorer.present[candidate]:
            tried = by_track[row]
            scores = scorer.score(tried["position"].to_numpy(), np.full(len(tried), candidate))[:, 0]
            spans[place] = tried[["start", "end"]].iloc[np.nan_to_num(scores, nan=-np.inf).argmax()]
    return spans
