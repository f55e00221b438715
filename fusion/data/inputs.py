"""Everything that a command is given, read and joined: tracks, queries, candidate lists, outside scores, labels."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.data import outside
from coverfuse.data.identity import blind_order, find_rows, with_rows
from coverfuse.data.labels import Labels, is_graded, labels_from_column, labels_from_works, say_if_folders_are_works
from coverfuse.data.pairs import Pairs
from coverfuse.data.queries import read_tracks
from coverfuse.data.systems import DenseSystem, Lists, System
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.io.index_folder import is_index
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import SEEN, SIDES
from coverfuse.io.tables import Source, as_path
from coverfuse.runtime.config import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """Tracks are in label-blind order, and everything else knows them by their row."""

    tracks: pd.DataFrame  # its index is each track's place in the user's table
    systems: list[System]
    pairs: Pairs | None  # the pairs to score, if they were given
    proposers: list[DenseSystem]  # or else the matrices or embeddings that were given as candidates
    judged: list[PairTable]  # the lists that have a label column, with rows for ids
    labels: Labels | None
    index: Path | None  # that all the tracks are from


def read_inputs(
    config: Config,
    tracks: Source | None,
    *,
    queries: Source | None = None,
    candidates: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    needs_labels: bool = False,
) -> Inputs:
    """Graded labels are read from the grade ``relevant_from``. Without one, they are refused if they are needed."""
    whole = None if tracks is None else read_tracks(tracks, queries, None, config.columns)
    ids = None if whole is None else whole["id"]
    proposers = [] if candidates is None else outside.read_dense("candidates", candidates, ids, apart=True)
    listed = None if candidates is None or proposers else read_pairs(candidates, config.columns)
    others = [outside.read_system(name, source, config.columns, ids) for name, source in config.scores.items()]
    systems = _all_systems(proposers, listed, others, with_tracks=whole is not None)
    lists = [*([listed] if listed else []), *(system.table for system in others if isinstance(system, Lists))]

    if whole is None:
        whole = _bare_tracks(systems, lists, [candidates, *config.scores.values()])
    table = whole if subset is None or tracks is None else read_tracks(tracks, queries, subset, config.columns)
    table = table.iloc[blind_order(table)]
    for system in systems:
        system.place(find_rows(system.names, table, system.source, whole=whole), len(table))

    given = [listed] if listed else lists if tracks is None and not proposers else []
    pairs = _distinct([with_rows(pairs, table, whole) for pairs in given]) if given else None
    judged = [with_rows(pairs, table, whole) for pairs in lists if "label" in pairs.cells]
    if marked := [with_rows(pairs, table, whole).cells for pairs in lists if "seen_in_training" in pairs.cells]:
        seen = np.concatenate([cells.loc[cells["seen_in_training"], "query"] for cells in marked])
        table = table.assign(**{SEEN: np.isin(np.arange(len(table)), seen)})
    if not judged:
        labels = None if tracks is None else labels_from_works(table)
        if needs_labels:
            say_if_folders_are_works(tracks, table)
    elif needs_labels or relevant_from is not None or not any(is_graded(pairs.cells["label"]) for pairs in judged):
        labels = labels_from_column(judged, table, relevant_from)
    else:
        labels = None
    return Inputs(
        table,
        systems,
        pairs,
        proposers,
        judged,
        labels,
        as_path(tracks) if is_index(tracks) and queries is None else None,
    )


def _all_systems(
    proposers: list[DenseSystem], listed: PairTable | None, others: list[System], *, with_tracks: bool
) -> list[System]:
    ours = BUILT_IN if with_tracks else ()
    brought: list[System] = outside.systems_in(listed) if listed else [*proposers]
    systems = [system for system in brought if system.name not in ours] + others  # ours are computed anew
    names = pd.Index([*ours, *(system.name for system in systems)])
    if names.has_duplicates:
        raise InputError(f"two modalities are called {some(names[names.duplicated()])}: give --scores another name")
    return systems


def _bare_tracks(systems: list[System], lists: list[PairTable], sources: list[Source | None]) -> pd.DataFrame:
    """With no tracks table, the tracks are whatever the systems name, and the lists may tell a query's work."""
    if not systems:
        found = f"{lists[0].source} has no scores, so " if lists else ""
        raise InputError(f"{found}there is nothing to compare by: give tracks, or another system's scores")
    names = [system.names.to_series() for system in systems]
    names += [pairs.cells[side].cat.categories.to_series() for pairs in lists for side in SIDES]
    path = next(filter(None, map(as_path, sources)), None)
    ids = pd.concat(names).astype("str").unique()
    tracks = pd.DataFrame({"id": ids, "dataset": path.resolve().parent.name if path else None})
    for column in ("work", "dataset"):
        if told := [pairs.cells[["query", column]].dropna() for pairs in lists if column in pairs.cells]:
            by_query = pd.concat(own.drop_duplicates("query").astype("str") for own in told).drop_duplicates("query")
            tracks[column] = tracks["id"].map(by_query.set_index("query")[column])
    return tracks


def _distinct(lists: list[PairTable]) -> Pairs:
    pairs = Pairs.union(Pairs.of(table.cells) for table in lists)
    if not len(pairs):
        raise InputError("the candidates hold no pair of two different tracks")
    if dropped := sum(len(table.cells) for table in lists) - len(pairs):
        log.info("%d rows repeat a pair or pair a track with itself, and are merged or dropped", dropped)
    return pairs
