"""Everything that a command is given, read and joined: tracks, queries, candidate lists, outside scores, labels."""

import logging
from dataclasses import dataclass

import pandas as pd

from coverfuse.data import outside
from coverfuse.data.identity import blind_order, find_rows, with_rows
from coverfuse.data.labels import Labels, is_graded, labels_from_column, labels_from_works
from coverfuse.data.pairs import Pairs
from coverfuse.data.queries import read_tracks
from coverfuse.data.systems import Lists, System
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import SIDES
from coverfuse.io.tables import Source, as_path
from coverfuse.runtime.config import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """Tracks are in label-blind order, and everything else knows them by their row."""

    tracks: pd.DataFrame  # its index is each track's place in the user's table
    systems: list[System]
    pairs: Pairs | None  # the pairs to score, if they were given
    proposer: System | None  # or else the matrix or embeddings that were given as candidates
    judged: list[PairTable]  # the lists that have a label column, with rows for ids
    labels: Labels | None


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
    whole = None if tracks is None else read_tracks(tracks, queries, None)
    ids = None if whole is None else whole["id"]
    proposer = None if candidates is None else outside.read_dense("candidates", candidates, ids)
    listed = None if candidates is None or proposer else read_pairs(candidates, config.columns)
    others = [outside.read_system(name, source, config.columns, ids) for name, source in config.scores.items()]
    systems = _all_systems(proposer, listed, others, with_tracks=whole is not None)
    lists = [*([listed] if listed else []), *(system.table for system in others if isinstance(system, Lists))]

    if whole is None:
        whole = _bare_tracks(systems, lists, candidates)
    table = whole if subset is None or tracks is None else read_tracks(tracks, queries, subset)
    table = table.iloc[blind_order(table)]
    for system in systems:
        system.place(find_rows(system.names, table, system.source, whole=whole), len(table))

    given = [listed] if listed else lists if tracks is None and not proposer else []
    pairs = _distinct([with_rows(pairs, table, whole) for pairs in given]) if given else None
    judged = [with_rows(pairs, table, whole) for pairs in lists if "label" in pairs.cells]
    if not judged:
        labels = labels_from_works(table)
    elif needs_labels or relevant_from is not None or not any(is_graded(pairs.cells["label"]) for pairs in judged):
        labels = labels_from_column(judged, table, relevant_from)
    else:
        labels = None
    return Inputs(table, systems, pairs, proposer, judged, labels)


def _all_systems(
    proposer: System | None, listed: PairTable | None, others: list[System], *, with_tracks: bool
) -> list[System]:
    ours = BUILT_IN if with_tracks else ()
    brought = [proposer] if proposer else outside.systems_in(listed) if listed else []
    systems = [system for system in brought if system.name not in ours] + others  # ours are computed anew
    names = pd.Index([*ours, *(system.name for system in systems)])
    if names.has_duplicates:
        raise InputError(f"two modalities are called {some(names[names.duplicated()])}: give --scores another name")
    return systems


def _bare_tracks(systems: list[System], lists: list[PairTable], source: Source | None) -> pd.DataFrame:
    """With no tracks table, the tracks are whatever the systems name."""
    if not systems:
        found = f"{lists[0].source} has no scores, so " if lists else ""
        raise InputError(f"{found}there is nothing to compare by: give tracks, or another system's scores")
    names = [system.names.to_series() for system in systems]
    names += [pairs.cells[side] for pairs in lists for side in SIDES]
    path = as_path(source)
    dataset = path.resolve().parent.name if path else None
    return pd.DataFrame({"id": pd.concat(names).astype("str").unique(), "dataset": dataset})


def _distinct(lists: list[PairTable]) -> Pairs:
    pairs = Pairs.union(Pairs.of(table.cells) for table in lists)
    if not len(pairs):
        raise InputError("the candidates hold no pair of two different tracks")
    if dropped := sum(len(table.cells) for table in lists) - len(pairs):
        log.info("%d rows repeat a pair or pair a track with itself, and are merged or dropped", dropped)
    return pairs
