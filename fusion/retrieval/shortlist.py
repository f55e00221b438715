"""Chooses the pairs to score. A small catalogue is searched in full; in a large one, scorers propose neighbours."""

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError
from coverfuse.features.durations import LONG_SECONDS
from coverfuse.io.pairs import MOST_PAIRS
from coverfuse.retrieval.cutting import WINDOW_SECONDS, durations, windows_of, with_cuts

SEARCHED_IN_FULL = 600  # candidates
DEPTH = 100  # the fewest neighbours that each scorer proposes
_WINDOW_DEPTH = 10  # the neighbours that it proposes for each window of a long query
# An eighth of all songs are long, and a search for the whole song finds their covers.
_SEARCHED_BY_WINDOWS_SECONDS = 1.6 * LONG_SECONDS
_WINDOWS_AT_ONCE = 2000


def is_large(candidates: int) -> bool:
    return candidates > SEARCHED_IN_FULL


def depth_for(top: int | None) -> int | None:
    """Return the depth of the shortlists for a run of ``top`` candidates a query. None means every candidate."""
    return top and max(top, DEPTH)


def check_pair_limit(queries: int, candidates: int, depth: int | None) -> None:
    if depth is None and queries * candidates > MOST_PAIRS:
        raise InputError(f"every pair would be more than the limit of {MOST_PAIRS:,}: choose a number with --top")


def shortlist(catalogue: Catalogue, queries: np.ndarray, depth: int | None) -> Pairs:
    """Return the pairs to score, sorted by query. With no ``depth``, every candidate is listed."""
    given = catalogue.extracted.given
    if given is not None:
        return given[np.isin(given.queries, queries)]
    usable = catalogue.usable()
    queries = queries[usable[queries]]
    candidates = np.flatnonzero(catalogue.is_candidate & usable)
    if depth is None or len(candidates) <= depth or not is_large(len(candidates)):
        return Pairs.union([Pairs.product(queries, candidates)])
    neighbours = catalogue.neighbours(queries, depth)
    if neighbours is None:  # no scorer can search
        return Pairs.union([Pairs.product(queries, candidates)])
    # A query with no neighbour still gets a list, so that it counts against us in a measurement.
    fillers = Pairs.product(np.setdiff1d(queries, neighbours.queries), candidates[:depth])
    return Pairs.union([neighbours, fillers, *_neighbours_of_windows(catalogue, np.unique(queries))])


def _neighbours_of_windows(catalogue: Catalogue, queries: np.ndarray) -> list[Pairs]:
    """Pair each long query with its windows' neighbours, as a search for all of it would miss a single work."""
    seconds = durations(catalogue, queries)
    is_searched = seconds > _SEARCHED_BY_WINDOWS_SECONDS
    windows = windows_of(queries[is_searched], seconds[is_searched], hop=WINDOW_SECONDS)
    proposals = []
    for start in range(0, len(windows), _WINDOWS_AT_ONCE):
        batch = windows[start : start + _WINDOWS_AT_ONCE]
        with_windows, window_rows = with_cuts(catalogue, batch)
        neighbours = with_windows.neighbours(window_rows, _WINDOW_DEPTH)
        if neighbours is not None:
            proposals.append(Pairs(batch["row"].to_numpy()[neighbours.queries - window_rows[0]], neighbours.candidates))
    return proposals
