"""A query's nearest tracks by one scorer: among those at hand, and among an index's, which are not read."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from coverfuse.data.pairs import Pairs
from coverfuse.eval.metrics import ranks_within
from coverfuse.features.base import Scorer
from coverfuse.io.segments import Segment
from coverfuse.runtime.workers import ONE_BLAS_THREAD, Threads

if TYPE_CHECKING:
    from coverfuse.catalogue.catalogue import Catalogue, View

_BLOCK_CELLS = 2_000_000  # of similarities at a time
Found = tuple[np.ndarray, np.ndarray, np.ndarray]  # queries, rows and their similarities


def nearest(
    catalogue: "Catalogue", view: "View", name: str, queries: np.ndarray, count: int, offered: np.ndarray
) -> Pairs:
    """By the view's scorer of this ``name``. The view has the queries, and every track or else the extracted ones."""
    scorer, workers = view.named_scorers()[name], Threads(catalogue.resources.settings.jobs)
    index, is_whole = catalogue.index, len(view.rows) == len(catalogue)
    at_hand = offered[view.rows] & scorer.present & (is_whole | (view.rows >= catalogue.indexed))
    segments = [] if is_whole else list(zip(index.segments.parts, index.segments.starts, strict=False))
    exact = [(segment, start) for segment, start in segments if not index.approximate.holds(name, segment)]
    step = max(
        1, min(_BLOCK_CELLS // max([len(view.rows), *(len(own) for own, _ in exact)]), -(-len(queries) // workers.jobs))
    )

    def search(block: np.ndarray) -> Pairs:
        positions, found = view.positions(block), []
        if at_hand.any():
            found.append(_best(block, view.rows, np.where(at_hand, scorer.search(positions), np.nan), count + 1))  # type: ignore[arg-type]
        found += [_in_segment(scorer, name, block, positions, count, *own, offered) for own in exact]
        if len(exact) < len(segments):
            found += _by_approximation(catalogue, scorer, name, block, positions, count)
        return _merged(found, count, offered)

    with ONE_BLAS_THREAD:
        blocks = [queries[start : start + step] for start in range(0, len(queries), step)]
        return Pairs.union(workers.map(search, blocks, "searching") if len(blocks) > 1 else map(search, blocks))


def _in_segment(
    scorer: Scorer,
    name: str,
    queries: np.ndarray,
    positions: np.ndarray,
    count: int,
    segment: Segment,
    start: int,
    offered: np.ndarray,
) -> Found:
    saved = segment.searched(name)
    rows = start + saved.pop("rows", np.zeros(0, int))
    wanted = min(count + 1 + int((~offered[rows]).sum()), len(rows))  # it may find itself, and dead tracks
    similarities = scorer.search_saved(positions, saved, len(rows), wanted) if wanted else np.zeros((len(queries), 0))
    return _best(queries, rows, similarities, wanted)


def _by_approximation(
    catalogue: "Catalogue", scorer: Scorer, name: str, queries: np.ndarray, positions: np.ndarray, count: int
) -> Iterator[Found]:
    found = catalogue.index.approximate.nearest(name, scorer, positions, count, catalogue.resources.settings.jobs)
    for query, (serials, similarities) in zip(queries, found, strict=False):
        best = np.argsort(-similarities)[: 4 * count]  # some are dead, and some are found twice
        yield np.full(len(best), query), catalogue.index.segments.rows_of(serials[best]), similarities[best]


def _best(queries: np.ndarray, rows: np.ndarray, similarities: np.ndarray, count: int) -> Found:
    """Each query's ``count`` of (queries, rows)."""
    count, distances = min(count, len(rows)), np.nan_to_num(-similarities, copy=False, nan=np.inf, posinf=np.inf)
    best = np.argpartition(distances, count - 1, axis=1)[:, :count] if count else np.zeros((len(queries), 0), int)
    return queries.repeat(count), rows[best.ravel()], -np.take_along_axis(distances, best, 1).ravel()


def _merged(found: list[Found], count: int, offered: np.ndarray) -> Pairs:
    if not found:
        return Pairs.union([])
    queries, rows, similarities = map(np.concatenate, zip(*found, strict=True))
    order = np.flatnonzero((similarities > -np.inf) & (rows >= 0) & (rows != queries) & offered[rows])
    order = order[np.argsort(-similarities[order], kind="stable")]
    order = order[np.unique(Pairs(queries, rows)[order].keys(), return_index=True)[1]]  # each pair at its best
    return Pairs(queries, rows)[order[ranks_within(queries[order], similarities[order]) <= count]]
