"""Lets the best part of a long recording stand for all of it, so that a work is found in a medley or a concert."""

from dataclasses import replace

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue, View
from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Modality, Scorer
from coverfuse.features.durations import is_long
from coverfuse.io.schema import SIDES, is_derived, kind_of
from coverfuse.retrieval.cutting import WINDOW_SECONDS, windows_of, with_cuts
from coverfuse.retrieval.normalised_scorer import Columns
from coverfuse.retrieval.passages import all_passages, strongest
from coverfuse.runtime.workers import Threads

_DEPTH = 10  # how many of a query's best candidates are looked into. A longer query has one for each window.
_LEAST_STRENGTH = 1  # of a passage that is worth cutting out
_PASSAGES = 3  # from each scorer, so that a verse and its repeats make one part
_LARGEST_SHARE = 0.5  # of the long recording. The whole recording's score already shows a larger match.
_LOG_RATIO_PER_Z = 3  # about the slope of the bundled calibration curves
_OTHER_SIDE = {"query": "candidate", "candidate": "query"}


def worth_a_part(pairs: Pairs, summary: np.ndarray, seconds: np.ndarray) -> np.ndarray:
    """Return the places of the pairs that have a long track, and are among their query's best by the ``summary``."""
    query_seconds = seconds[pairs.queries]
    has_long_track = is_long(np.maximum(query_seconds, seconds[pairs.candidates])) & ~np.isnan(summary)
    if not has_long_track.any():
        return np.zeros(0, int)
    is_near_top = ranks_within(pairs.queries, summary) <= np.maximum(_DEPTH, query_seconds / WINDOW_SECONDS)
    return np.flatnonzero(has_long_track & is_near_top)


def in_place_of_wholes(wholes: Columns, parts: pd.DataFrame, is_query_cut: np.ndarray) -> Columns:
    """Return the normalised columns that the ``parts`` give their pairs, under the names that the ``wholes`` have.

    Each part was scored as a query, and has its ``share`` of its track. One part among n is n times as likely to match
    by chance, so its z-scores are lowered by what log n is worth. A feature that cannot be cut is missing.
    """
    correction = np.log(parts["share"].to_numpy()) / _LOG_RATIO_PER_Z
    columns = {}
    for column in filter(is_derived, wholes):
        feature, _, kind = column.partition("@")
        side, separator, rest = kind.partition("_")
        mirrored = f"{feature}@{_OTHER_SIDE.get(side, side)}{separator}{rest}"
        as_query, as_candidate = (parts.get(name, np.nan) for name in (column, mirrored))
        values = np.where(is_query_cut, as_query, as_candidate)
        columns[column] = values + correction if kind_of(column) in SIDES else values
    return columns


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
    """Return (pairs, 2): the start and the end of the query's strongest passage, or NaN."""

    def align(pair: tuple[int, int]) -> tuple[float, float]:
        passage = strongest(all_passages(view, *pair, _PASSAGES))
        return (passage.start, passage.end) if passage and passage.strength >= _LEAST_STRENGTH else (np.nan, np.nan)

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
