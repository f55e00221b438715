"""Reading and joining all that a command is given: tracks, queries, candidate lists, outside scores and labels."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.data import outside
from coverfuse.data.identity import blind_order, find_rows, with_rows
from coverfuse.data.labels import Labels, is_graded, labels_from_column, labels_from_works, warn_if_folders_are_works
from coverfuse.data.pairs import Pairs
from coverfuse.data.queries import read_tracks
from coverfuse.data.systems import DenseSystem, Lists, System
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN, YIELDING_NAMES, is_built_in_feature
from coverfuse.io.index_folder import is_index
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import SEEN, SIDES, feature_column
from coverfuse.io.tables import Source, as_path
from coverfuse.runtime.config import Config

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Inputs:
    """A command's inputs. The tracks are shuffled without regard to labels, and the rest refers to them by row."""

    tracks: pd.DataFrame  # its index is each track's position in the user's table
    systems: list[System]  # other systems' scores
    pairs: Pairs | None  # the pairs to score, if they were listed
    proposers: list[DenseSystem]  # or else the matrices or embeddings that were given as candidates
    labelled_lists: list[PairTable]  # the lists that have a label column, with rows in place of ids
    labels: Labels | None
    index: Path | None  # the index's folder, if all the tracks come from one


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
    """Read a command's inputs, and match the ids in its lists and matrices to the rows of its tracks.

    With graded labels, a pair is a cover from the grade ``relevant_from``. If that is not given, such labels are
    refused when the command ``needs_labels``, and ignored otherwise.
    """
    all_tracks = None if tracks is None else read_tracks(tracks, queries, None, config.columns)
    ids = None if all_tracks is None else all_tracks["id"]
    proposers, candidate_list = _read_candidates(candidates, config, ids)
    score_systems = [outside.read_system(name, source, config.columns, ids) for name, source in config.scores.items()]
    systems = _collect_systems(proposers, candidate_list, score_systems, has_tracks=all_tracks is not None)
    lists = [candidate_list] if candidate_list else []
    lists += [system.table for system in score_systems if isinstance(system, Lists)]

    if all_tracks is None:
        all_tracks = _tracks_from_ids(systems, lists, [candidates, *config.scores.values()])
    table = all_tracks
    if subset is not None and tracks is not None:
        table = read_tracks(tracks, queries, subset, config.columns)
    table = table.iloc[blind_order(table)]
    for system in systems:
        rows = find_rows(system.names, table, system.source, whole=all_tracks)
        system.place(rows, len(table))

    pairs = None
    if candidate_list:
        pairs = _distinct_pairs([candidate_list], table, all_tracks)
    elif lists and tracks is None and not proposers:
        pairs = _distinct_pairs(lists, table, all_tracks)
    labelled_lists = [with_rows(listed, table, all_tracks) for listed in lists if "label" in listed.cells]
    table = _mark_seen_queries(table, all_tracks, lists)

    labels = None
    if labelled_lists:
        has_grades = any(is_graded(listed.cells["label"]) for listed in labelled_lists)
        if needs_labels or relevant_from is not None or not has_grades:
            labels = labels_from_column(labelled_lists, table, relevant_from)
    elif tracks is not None:
        labels = labels_from_works(table)
        if needs_labels:
            warn_if_folders_are_works(tracks, table)

    index = as_path(tracks) if is_index(tracks) and queries is None else None
    return Inputs(table, systems, pairs, proposers, labelled_lists, labels, index)


def _read_candidates(
    source: Source | None, config: Config, ids: pd.Series | None
) -> tuple[list[DenseSystem], PairTable | None]:
    """Read the ``candidates`` option, which is either matrices or embeddings (returned first) or a list of pairs."""
    if source is None:
        return [], None
    proposers = outside.read_dense("candidates", source, ids, as_separate_systems=True)
    if proposers:
        return proposers, None
    return [], read_pairs(source, config.columns)


def _collect_systems(
    proposers: list[DenseSystem], candidate_list: PairTable | None, score_systems: list[System], *, has_tracks: bool
) -> list[System]:
    """Join the systems that came with the candidates to those of ``--scores``, and check that no name repeats.

    With tracks, the built-in modalities are computed anew, so the candidates' scores of those are dropped.
    """
    candidate_systems: list[System] = outside.systems_in(candidate_list) if candidate_list else [*proposers]
    taken_names = [system.name for system in candidate_systems if not _has_built_in_features(system)]
    taken_names += [system.name for system in score_systems]
    yielded = set(YIELDING_NAMES).intersection(taken_names)
    recomputed = [name for name in BUILT_IN if name not in yielded] if has_tracks else []
    systems = [system for system in candidate_systems if system.name not in recomputed]
    systems += score_systems
    names = pd.Index([*recomputed, *(system.name for system in systems)])
    if names.has_duplicates:
        raise InputError(f"two modalities are called {some(names[names.duplicated()])}: give --scores another name")
    return systems


def _has_built_in_features(system: System) -> bool:
    """Tell whether a system is the features of a built-in modality, as a run of ours brings them."""
    return all(is_built_in_feature(feature_column(system.name, feature.name)) for feature in system.features)


def _tracks_from_ids(systems: list[System], lists: list[PairTable], sources: list[Source | None]) -> pd.DataFrame:
    """Make a table of the tracks that the systems and lists name, for a command that was given no tracks.

    The lists may tell a query's work and data set. Otherwise, the data set is named after the first file's folder.
    """
    if not systems:
        cause = f"{lists[0].source} has no scores, so " if lists else ""
        raise InputError(f"{cause}there is nothing to compare by: give tracks, or another system's scores")
    names = [system.names.to_series() for system in systems]
    for listed in lists:
        names += [listed.cells[side].cat.categories.to_series() for side in SIDES]
    ids = pd.concat(names).astype("str").unique()
    first_path = next(filter(None, map(as_path, sources)), None)
    tracks = pd.DataFrame({"id": ids, "dataset": first_path.resolve().parent.name if first_path else None})

    for column in ("work", "dataset"):
        filled = [listed.cells[["query", column]].dropna() for listed in lists if column in listed.cells]
        if filled:
            first_rows = pd.concat(cells.drop_duplicates("query").astype("str") for cells in filled)
            value_by_query = first_rows.drop_duplicates("query").set_index("query")[column]
            tracks[column] = tracks["id"].map(value_by_query)
    return tracks


def _distinct_pairs(lists: list[PairTable], tracks: pd.DataFrame, all_tracks: pd.DataFrame) -> Pairs:
    """Merge lists into pairs of rows of ``tracks``, with each pair once and no track paired with itself."""
    tables = [with_rows(listed, tracks, all_tracks).cells for listed in lists]
    pairs = Pairs.union(map(Pairs.of, tables))
    if not len(pairs):
        raise InputError("the candidates hold no pair of two different tracks")
    dropped = sum(map(len, tables)) - len(pairs)
    if dropped:
        log.info("%d rows repeat a pair or pair a track with itself, and are merged or dropped", dropped)
    return pairs


def _mark_seen_queries(tracks: pd.DataFrame, all_tracks: pd.DataFrame, lists: list[PairTable]) -> pd.DataFrame:
    """Add the ``SEEN`` column to ``tracks``, if any list says which of its queries a model was trained on."""
    tables = [with_rows(listed, tracks, all_tracks).cells for listed in lists if "seen_in_training" in listed.cells]
    if not tables:
        return tracks
    seen_rows = np.concatenate([cells.loc[cells["seen_in_training"], "query"] for cells in tables])
    is_seen = np.isin(np.arange(len(tracks)), seen_rows)
    return tracks.assign(**{SEEN: is_seen})
