"""From a run to works: average linkage, in which every copy of a recording counts as one."""

import heapq
from collections import defaultdict

import numpy as np
import pandas as pd
from scipy.sparse import coo_array, csgraph

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.io.schema import SIDES
from coverfuse.retrieval.cutting import durations

COLUMNS = ["id", "group", "probability", "duplicate_of"]
# The mean probability from which a track joins a group, and from which two groups join. A shared line or riff links all
# versions of one song to all of another, which is no more evidence than one such link.
_JOINED, _MERGED = 0.45, 0.85
WEAKEST = 0.01  # a less probable pair counts 0
_COPIES_TRIED = 10  # of each track's likeliest covers


def find_groups(catalogue: Catalogue, run: pd.DataFrame | None, rows: np.ndarray) -> pd.DataFrame:
    """For these rows, in the user's order, from their ``run`` with rows for ids. A group has its first track's id."""
    links = pd.DataFrame(np.zeros((0, 4), int), columns=[*SIDES, "rank", "probability"]) if run is None else run
    originals = _originals(
        catalogue, Pairs.of(links[(links["rank"] <= _COPIES_TRIED) & (links["probability"] >= 0.5)]), rows
    )
    chances = links["probability"].groupby(Pairs.of(links).unordered().keys()).sum()
    pairs = Pairs.from_keys(chances.index.to_numpy(np.int64))
    pairs = Pairs(originals[pairs.queries], originals[pairs.candidates]).unordered()
    between = (chances / 2).groupby(pairs.keys()).mean()  # of both directions
    pairs = Pairs.from_keys(between.index.to_numpy(np.int64))
    pairs, chances = pairs.without_self(), between.to_numpy()[pairs.queries != pairs.candidates]
    groups = average_linkage(pairs, chances, len(catalogue))

    ends, chances = np.append(pairs.queries, pairs.candidates), np.tile(chances, 2)
    inside = np.tile(groups[pairs.queries] == groups[pairs.candidates], 2)
    others, best = np.bincount(groups)[groups] - 1, np.zeros(len(groups))
    np.maximum.at(best, ends, chances)
    belonging = np.where(others, np.bincount(ends, chances * inside, len(groups)) / others.clip(1), 1 - best)
    ids, own = catalogue.ids[rows].reset_index(drop=True), originals[rows]
    table = {
        "id": ids,
        "group": ids.groupby(groups[own]).transform("first"),
        "probability": np.where(catalogue.usable()[rows], belonging[own], np.nan),
        "duplicate_of": catalogue.ids[own].reset_index(drop=True).where(own != rows),
    }
    return pd.DataFrame(table)


def average_linkage(pairs: Pairs, chances: np.ndarray, size: int) -> np.ndarray:
    """A number for each of ``size`` tracks' group. A pair that is not listed counts 0.

    Where a group has several tracks, a single link cannot join it to another such group.
    """
    sums: dict[int, dict[int, float]] = defaultdict(dict)
    for first, second, chance in zip(pairs.queries.tolist(), pairs.candidates.tolist(), chances.tolist(), strict=True):
        sums[first][second] = sums[second][first] = chance
    members, groups = {track: [track] for track in sums}, np.arange(size)

    def entry(first: int, second: int) -> tuple[float, int, int]:
        return -sums[first][second] / (len(members[first]) * len(members[second])), first, second

    waiting = [entry(first, second) for first in sums for second in sums[first] if first < second]
    heapq.heapify(waiting)
    while waiting and -waiting[0][0] >= _JOINED:
        _, first, second = waited = heapq.heappop(waiting)
        if first not in members or second not in members or waited != entry(first, second):
            continue
        if min(len(members[first]), len(members[second])) > 1 and -waited[0] < _MERGED:
            continue
        members[first] += members.pop(second)
        groups[members[first]] = first
        for other, total in sums.pop(second).items():
            del sums[other][second]
            if other != first:
                sums[first][other] = sums[other][first] = sums[first].get(other, 0) + total
        for other in sums[first]:
            heapq.heappush(waiting, entry(first, other))
    return groups


def _originals(catalogue: Catalogue, likely: Pairs, rows: np.ndarray) -> np.ndarray:
    """For each row, the longest copy of its recording; of equal ones, the first of ``rows``."""
    likely, originals = Pairs.union([likely.unordered()]), np.arange(len(catalogue))
    same = np.zeros(len(likely), bool)
    view = catalogue.view(likely.rows())
    for scorer in view.named_scorers().values() if len(likely) else ():
        queries, candidates = view.positions(likely.queries), view.positions(likely.candidates)
        known = np.flatnonzero(scorer.present[queries] & scorer.present[candidates])
        if (found := scorer.duplicates(queries[known], candidates[known])) is not None:
            same[known] |= found
    copies = likely[same]
    graph = coo_array((np.ones(len(copies)), (copies.queries, copies.candidates)), (len(catalogue),) * 2)
    seconds = pd.Series(durations(catalogue, copies.rows()), copies.rows()).reindex(rows).dropna()
    recordings = csgraph.connected_components(graph, directed=False)[1][seconds.index]
    originals[seconds.index] = seconds.round().groupby(recordings).transform("idxmax")
    return originals
