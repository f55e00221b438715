"""Everything that a job is given, read and joined: tracks, queries, candidate lists, outside scores, labels."""

import logging
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse import direction, outside
from coverfuse.errors import InputError, some
from coverfuse.identity import blind_order, find_rows
from coverfuse.io.pairs import read_pairs
from coverfuse.io.tables import Source
from coverfuse.io.tracks import read_tracks
from coverfuse.labels import Labels, is_candidate, is_graded, is_query, labels_from_column, labels_from_works
from coverfuse.options import BUILT_IN, Options, as_list

log = logging.getLogger(__name__)


@dataclass
class Inputs:
    """Tracks are in label-blind order, and everything else knows them by their row."""

    tracks: pd.DataFrame  # its index is each track's place in the user's table
    systems: list[outside.System]
    rows: dict[str, np.ndarray]  # for each system, the rows of its names
    pairs: pd.DataFrame | None  # the candidate lists, with rows for ids, if the pairs to score were given
    proposer: outside.System | None  # or else the matrix or embeddings that were given as candidates
    judged: list[pd.DataFrame]  # the lists that have a label column, with rows for ids

    def labels(self, relevant_from: float | None) -> Labels | None:
        return (
            labels_from_column(self.judged, self.tracks, relevant_from)
            if self.judged
            else labels_from_works(self.tracks)
        )

    def plain_labels(self) -> Labels | None:
        """The labels, if they need no threshold to be read."""
        return None if any(is_graded(pairs["label"]) for pairs in self.judged) else self.labels(None)


def read_inputs(
    tracks: Source | None, queries: Source | None, candidates: Source | None, subset: str | None, options: Options
) -> Inputs:
    whole = None if tracks is None else read_tracks(tracks, queries, None)
    ids, columns = None if whole is None else whole["id"], options.get("columns")
    proposer = None if candidates is None else outside.read_dense("candidates", candidates, ids)
    listed = None if candidates is None or proposer else read_pairs(candidates, columns)
    systems = [proposer] if proposer else [] if listed is None else outside.systems_in(listed)
    systems = [system for system in systems if whole is None or system.name not in BUILT_IN]  # ours are computed anew
    systems += [
        outside.read_system(name, source, columns, ids) for name, source in (options.get("scores") or {}).items()
    ]
    names = pd.Index([*(BUILT_IN if whole is not None else ()), *(system.name for system in systems)])
    if names.has_duplicates:
        raise InputError(f"two modalities are called {some(names[names.duplicated()])}: give --scores another name")
    lists = [system.pairs for system in systems if isinstance(system, outside.Lists) and system.pairs is not listed]
    lists = lists if listed is None else [listed, *lists]
    if whole is None:
        whole = _bare_tracks(systems, lists, candidates)
    table = whole if subset is None or tracks is None else read_tracks(tracks, queries, subset)
    table = table.iloc[blind_order(table)]

    def with_rows(pairs: pd.DataFrame) -> pd.DataFrame:
        sides = (("query", is_query(table)), ("candidate", is_candidate(table)))
        pairs = pairs.assign(
            **{
                side: find_rows(pairs[side], table, pairs.attrs["source"], among=among, whole=whole)
                for side, among in sides
            }
        )
        return pairs[(pairs["query"] >= 0) & (pairs["candidate"] >= 0)]

    given = [listed] if listed is not None else lists if tracks is None and not proposer else []
    return Inputs(
        table,
        systems,
        {system.name: find_rows(system.names, table, system.source, whole=whole) for system in systems},
        _distinct(pd.concat(map(with_rows, given)), len(table)) if given else None,
        proposer,
        [with_rows(pairs) for pairs in lists if "label" in pairs],
    )


def _bare_tracks(systems: list[outside.System], lists: list[pd.DataFrame], source: Source | None) -> pd.DataFrame:
    """With no tracks table, the tracks are whatever the systems name."""
    if not systems:
        found = f"{lists[0].attrs['source']} has no scores, so " if lists else ""
        raise InputError(f"{found}there is nothing to compare by: give tracks, or another system's scores")
    names = [system.names.to_series() for system in systems] + [
        p[side] for p in lists for side in ("query", "candidate")
    ]
    dataset = Path(source).resolve().parent.name if isinstance(source, str | Path) else None
    return pd.DataFrame({"id": pd.concat(names).astype("str").unique(), "dataset": dataset})


def _distinct(pairs: pd.DataFrame, size: int) -> pd.DataFrame:
    """Each pair once and no track with itself, sorted by query and then by the label-blind row."""
    keys = pairs["query"].to_numpy() * size + pairs["candidate"].to_numpy()
    kept = np.unique(keys[(pairs["query"] != pairs["candidate"]).to_numpy()])
    if not len(kept):
        raise InputError("the candidates hold no pair of two different tracks")
    if len(kept) < len(pairs):
        log.info("%d rows repeat a pair or pair a track with itself, and are merged or dropped", len(pairs) - len(kept))
    return pd.DataFrame({"query": kept // size, "candidate": kept % size})


def orient_systems(inputs: Inputs, labels: Labels | None, options: Options, learnt: dict[str, int]) -> None:
    """Turn every outside score so that more means more alike. ``learnt`` are a ranker's signs by feature."""
    stated = direction.Stated(as_list(options.get("distance")), as_list(options.get("similarity")))
    stated.check([n for s in inputs.systems for f, hint in s.hints.items() for n in (s.name, f"{s.name}.{f}", hint)])
    for system in inputs.systems:
        system.place(inputs.rows[system.name], len(inputs.tracks))
        if isinstance(system, outside.Embeddings):
            continue
        by_labels = _signs_by_labels(system, labels)
        for number, (feature, hint) in enumerate(system.hints.items()):
            name = f"{system.name}.{feature}"
            system.signs[number] = stated.sign(name, hint, system.name) or direction.decide_sign(
                system.name if len(system.hints) == 1 else name,
                system.source,
                hint,
                by_ranks=direction.sign_by_ranks(system.pairs, hint) if isinstance(system, outside.Lists) else 0,
                by_labels=by_labels[number],
                by_ranker=learnt.get(name, 0),
            )


def _signs_by_labels(system: outside.System, labels: Labels | None) -> list[int]:
    if labels is None:
        return [0] * len(system.features)
    if isinstance(system, outside.Lists):
        queries, candidates = (side[:200_000] for side in system.listed)
    else:
        size, asked = len(labels.works), np.flatnonzero(labels.covers)
        asked = asked[: max(20, 200_000 // size)]
        queries, candidates = np.repeat(asked, size), np.tile(np.arange(size), len(asked))
        queries, candidates = queries[queries != candidates], candidates[queries != candidates]
    relevant = labels.relevant(queries, candidates)
    return [direction.sign_by_labels(scores, relevant) for scores in system.score(queries, candidates).T]
