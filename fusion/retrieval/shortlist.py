"""Which pairs get scored. A small catalogue is searched in full; in a large one, scorers propose neighbours."""

import numpy as np

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.pairs import Pairs
from coverfuse.errors import InputError
from coverfuse.io.pairs import MOST_PAIRS

SEARCHED_IN_FULL = 600  # candidates
DEPTH = 100  # neighbours from each scorer, at least


def is_large(candidates: int) -> bool:
    return candidates > SEARCHED_IN_FULL


def depth_for(top: int | None) -> int | None:
    return top and max(top, DEPTH)


def check_pair_limit(queries: int, candidates: int, depth: int | None) -> None:
    if depth is None and queries * candidates > MOST_PAIRS:
        raise InputError(f"every pair would be more than the limit of {MOST_PAIRS:,}: choose a number with --top")


def shortlist(catalogue: Catalogue, queries: np.ndarray, depth: int | None) -> Pairs:
    """Pairs, sorted by query. With no ``depth``, every candidate is listed."""
    if (given := catalogue.extracted.given) is not None:
        return given[np.isin(given.queries, queries)]
    usable = catalogue.usable()
    queries, everyone = queries[usable[queries]], np.flatnonzero(catalogue.offered & usable)
    searched = depth is not None and len(everyone) > depth and is_large(len(everyone))
    proposed = catalogue.neighbours(queries, depth) if searched and depth else None
    if proposed is None:
        return Pairs.union([Pairs.product(queries, everyone)])
    # A query for which nothing can be proposed still gets a list, so that it counts against us.
    unanswered = np.setdiff1d(queries, proposed.queries)
    return Pairs.union([proposed, Pairs.product(unanswered, everyone[:depth])])
