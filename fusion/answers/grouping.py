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
MIN_PROBABILITY = 0.01  # a less probable pair counts 0
_JOIN_PROBABILITY = 0.45  # the mean probability from which a single track joins a group
# The mean probability from which two groups of several tracks merge. It is higher, because a shared line or riff links
# all versions of one song to all versions of another, which is no more evidence than one such link.
_MERGE_PROBABILITY = 0.85
_COPY_CANDIDATES = 10  # how many of each track's likeliest covers are checked for being copies of it
_MIN_COPY_PROBABILITY = 0.5  # a less probable cover is not checked


def find_groups(catalogue: Catalogue, run: pd.DataFrame | None, rows: np.ndarray) -> pd.DataFrame:
    """Group these ``rows`` of the catalogue into works, by their ``run``, which has rows for ids.

    The ``rows`` are in the user's order, and so is the table of ``COLUMNS``. A group has its first track's id.
    """
    if run is None:
        run = pd.DataFrame(np.zeros((0, 4), int), columns=[*SIDES, "rank", "probability"])
    may_be_copy = (run["rank"] <= _COPY_CANDIDATES) & (run["probability"] >= _MIN_COPY_PROBABILITY)
    originals = _find_originals(catalogue, Pairs.of(run[may_be_copy]), rows)
    pairs, probabilities = _links_between_originals(run, originals)
    groups = average_linkage(pairs, probabilities, len(catalogue))
    membership = _membership_probabilities(pairs, probabilities, groups)

    ids = catalogue.ids[rows].reset_index(drop=True)
    original_rows = originals[rows]
    table = {
        "id": ids,
        "group": ids.groupby(groups[original_rows]).transform("first"),
        "probability": np.where(catalogue.usable()[rows], membership[original_rows], np.nan),
        "duplicate_of": catalogue.ids[original_rows].reset_index(drop=True).where(original_rows != rows),
    }
    return pd.DataFrame(table)


def average_linkage(pairs: Pairs, probabilities: np.ndarray, size: int) -> np.ndarray:
    """Cluster ``size`` tracks by the mean probability between groups, and return the number of each track's group.

    A pair that is not listed counts 0. So a single link cannot join two groups that have several tracks each.
    """
    # A group goes by the number of one of its tracks. For each two linked groups, this has the sum of their links.
    link_sums: dict[int, dict[int, float]] = defaultdict(dict)
    links = zip(pairs.queries.tolist(), pairs.candidates.tolist(), probabilities.tolist(), strict=True)
    for first, second, probability in links:
        link_sums[first][second] = link_sums[second][first] = probability
    members = {track: [track] for track in link_sums}
    groups = np.arange(size)

    def mean_link(first: int, second: int) -> float:
        return link_sums[first][second] / (len(members[first]) * len(members[second]))

    heap = []  # the means are negated, so that the highest comes first
    for first, linked in link_sums.items():
        heap += [(-mean_link(first, second), first, second) for second in linked if first < second]
    heapq.heapify(heap)
    while heap:
        negated_mean, first, second = heapq.heappop(heap)
        mean = -negated_mean
        if mean < _JOIN_PROBABILITY:
            break
        is_stale = first not in members or second not in members or mean != mean_link(first, second)
        if is_stale:
            continue
        both_have_several = len(members[first]) > 1 and len(members[second]) > 1
        if both_have_several and mean < _MERGE_PROBABILITY:
            continue
        members[first] += members.pop(second)
        groups[members[first]] = first
        _move_links(link_sums, source=second, target=first)
        for other in link_sums[first]:
            heapq.heappush(heap, (-mean_link(first, other), first, other))
    return groups


def _move_links(link_sums: dict[int, dict[int, float]], source: int, target: int) -> None:
    """Remove the group ``source``, and add its links to those of the group ``target``."""
    for other, link_sum in link_sums.pop(source).items():
        del link_sums[other][source]
        if other != target:
            link_sums[target][other] = link_sums[other][target] = link_sums[target].get(other, 0) + link_sum


def _links_between_originals(run: pd.DataFrame, originals: np.ndarray) -> tuple[Pairs, np.ndarray]:
    """Return each linked pair of different originals once, and its mean probability over copies and both directions."""
    track_probabilities = run["probability"].groupby(Pairs.of(run).unordered().keys()).sum() / 2
    track_pairs = Pairs.from_keys(track_probabilities.index.to_numpy(np.int64))
    as_originals = Pairs(originals[track_pairs.queries], originals[track_pairs.candidates]).unordered()
    probabilities = track_probabilities.groupby(as_originals.keys()).mean()
    pairs = Pairs.from_keys(probabilities.index.to_numpy(np.int64))
    return pairs.without_self(), probabilities.to_numpy()[pairs.queries != pairs.candidates]


def _membership_probabilities(pairs: Pairs, probabilities: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return, for each track, its mean probability with the rest of its group; if it is alone, 1 less its best link."""
    # Each link is listed twice, once for each of its tracks.
    tracks = np.append(pairs.queries, pairs.candidates)
    probabilities = np.tile(probabilities, 2)
    is_within_group = np.tile(groups[pairs.queries] == groups[pairs.candidates], 2)

    other_members = np.bincount(groups)[groups] - 1
    sums_within_group = np.bincount(tracks, np.where(is_within_group, probabilities, 0), len(groups))
    best_links = np.zeros(len(groups))
    np.maximum.at(best_links, tracks, probabilities)
    return np.where(other_members > 0, sums_within_group / other_members.clip(1), 1 - best_links)


def _find_originals(catalogue: Catalogue, likely_covers: Pairs, rows: np.ndarray) -> np.ndarray:
    """Map each row of the catalogue to the longest copy of its recording; of equal ones, the first in ``rows``."""
    copies = _find_copies(catalogue, Pairs.union([likely_covers.unordered()]))
    size = len(catalogue)
    graph = coo_array((np.ones(len(copies)), (copies.queries, copies.candidates)), (size, size))
    _, recording_of_row = csgraph.connected_components(graph, directed=False)
    seconds = pd.Series(durations(catalogue, copies.rows()), copies.rows()).reindex(rows).dropna()
    originals = np.arange(size)
    originals[seconds.index] = seconds.round().groupby(recording_of_row[seconds.index]).transform("idxmax")
    return originals


def _find_copies(catalogue: Catalogue, pairs: Pairs) -> Pairs:
    """Return those of the pairs that some scorer takes for one recording."""
    if not len(pairs):
        return pairs
    view = catalogue.view(pairs.rows())
    queries = view.positions(pairs.queries)
    candidates = view.positions(pairs.candidates)
    is_copy = np.zeros(len(pairs), bool)
    for scorer in view.named_scorers().values():
        comparable = np.flatnonzero(scorer.present[queries] & scorer.present[candidates])
        is_duplicate = scorer.duplicates(queries[comparable], candidates[comparable])
        if is_duplicate is not None:
            is_copy[comparable] |= is_duplicate
    return pairs[is_copy]
