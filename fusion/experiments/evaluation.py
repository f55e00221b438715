"""Measuring runs, ours or other systems', on the same labels and queries."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.data import direction, outside
from coverfuse.data.identity import find_rows, with_rows
from coverfuse.data.labels import Labels, labels_from_column, labels_from_works, say_if_folders_are_works
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import unseen_only
from coverfuse.data.queries import is_candidate, is_query, read_queries, read_tracks
from coverfuse.data.systems import DenseSystem
from coverfuse.errors import EmptyTableError, InputError
from coverfuse.experiments.measuring import Block, Measured, Protocol, measure, measure_system
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import SIDES
from coverfuse.io.tables import Columns, Source

Run = PairTable | DenseSystem
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """Runs, with rows for ids, and the truth about their tracks."""

    runs: dict[str, Run]
    tracks: pd.DataFrame
    labels: Labels

    def queries(self, *, include_seen: bool) -> tuple[np.ndarray, int]:
        """For each row whether it is measured on, and how many queries were left out as seen in training."""
        names, tables = ", ".join(self.runs), [run.cells for run in self.runs.values() if isinstance(run, PairTable)]
        asked, seen = np.zeros((2, len(self.tracks)), bool)
        if not self.labels.covers.any():
            raise InputError(f"{names}: no query has a labelled cover")
        for table in (table for table in tables if "seen_in_training" in table and not include_seen):
            asked[table["query"]] = True
            seen[table.loc[table["seen_in_training"], "query"]] = True
        works = self.labels.grouped.codes  # a run that lacks a query cannot mark it, but may have marked its work
        seen |= np.isin(works, works[seen & (works >= 0)]) & ~asked
        unseen_only(self.labels.covers * asked, seen, names)
        if left_out := np.count_nonzero(self.labels.covers[seen]):
            log.warning("left out %d queries whose works a model or ranker was trained on", left_out)
        return is_query(self.tracks) & ~seen, int(left_out)

    def measure(self, protocol: Protocol, stated: direction.Stated, compare_by: Sequence[str]) -> dict[str, Measured]:
        """By name, each run's ``score``, or else each of its score columns."""
        dense = [run for run in self.runs.values() if isinstance(run, DenseSystem)]
        outside.choose_comparisons(dense, compare_by, {})
        stated.check([*self.runs, *(name for run in self.runs.values() for name in _score_names(run))])
        systems = {}
        for name, run in self.runs.items():
            measuring = self._lists if isinstance(run, PairTable) else self._dense
            for title, measured in measuring(name, run, protocol, stated):  # type: ignore[arg-type]
                if measured.metrics.empty:
                    raise InputError(f"{name}: no query has a labelled cover")
                systems[title] = measured
            if measured.lacking and not protocol.own_queries:
                log.warning(
                    "%s lacks %d of the %d queries, which count 0; --own-queries would leave them out",
                    *(name, measured.lacking, len(measured.metrics)),
                )
        return systems

    def _lists(
        self, name: str, run: PairTable, protocol: Protocol, stated: direction.Stated
    ) -> Iterator[tuple[str, Measured]]:
        columns = ["score"] if "score" in run.cells else run.ranking_columns()
        if not columns:
            raise InputError(f"{run.source}: no score or rank column; name one with --column score=NAME")
        pairs, chances = Pairs.of(run.cells), run.cells.get("probability") if columns == ["score"] else None
        repeats = pairs.has_repeats()
        for column in columns:
            scores = run.cells[column].to_numpy()
            # A bad run is still a run: its labels are asked only if nothing else tells which way it points.
            sign = stated.sign(column, name) or direction.sign_by_ranks(run, column) or direction.sign_by_name(column)
            if not sign:
                by_labels = direction.sign_by_labels(scores, self.labels.relevant(pairs))
                sign = direction.decide_sign(column, name, column, by_labels=by_labels)
            scores = scores if sign > 0 else -scores
            rows = _best_of_each(pairs, scores) if repeats else np.s_[:]
            block = Block(pairs[rows], scores[rows], None if chances is None else chances.to_numpy()[rows], sign)
            yield (name if len(columns) == 1 else f"{name}: {column}"), measure(protocol, block)

    def _dense(
        self, name: str, run: DenseSystem, protocol: Protocol, stated: direction.Stated
    ) -> Iterator[tuple[str, Measured]]:
        for number, (feature, hint) in enumerate(run.hints.items()):
            sign = stated.sign(feature, hint, name) or direction.sign_by_name(hint)
            by_labels = 0 if sign else direction.signs_by_labels(run, self.labels)[number]
            run.signs[number] = sign or direction.decide_sign(name, name, hint, by_labels=by_labels)
        lists = run.ranking(np.flatnonzero(protocol.queries), is_candidate(self.tracks))
        titles = [name] if len(run.hints) == 1 else [f"{name}: {feature}" for feature in run.hints]
        return measure_system(protocol, run, lists, titles)


def read_evaluation(
    runs: Mapping[str, Source],
    tracks: Source | None,
    *,
    queries: Source | None,
    qrels: Source | None,
    subset: str | None,
    relevant_from: float | None,
    columns: Columns | None,
) -> Evaluation:
    """Labels come from ``qrels``, else the works of ``tracks``, else the runs' own label column."""
    whole = None if tracks is None else read_tracks(tracks, queries, None, columns)
    read = {name: _read_run(name, source, columns, whole) for name, source in runs.items()}
    lists = [run for run in read.values() if isinstance(run, PairTable)]
    judged = [] if whole is not None and "work" in whole else [run for run in lists if "label" in run.cells]
    if qrels is not None:
        judged = [read_pairs(qrels, columns, holds="label")]
        if "label" not in judged[0].cells:
            raise InputError(f"{judged[0].source}: no label column; name it with --column label=NAME")
    if whole is None:
        names = [run.names for run in read.values() if isinstance(run, DenseSystem)]
        names += [pairs.cells[side].cat.categories for pairs in (*lists, *judged) for side in SIDES]
        whole = pd.DataFrame({"id": names[0].append(names[1:]).astype("str").unique()})
        if queries is not None:
            whole["role"] = np.where(whole["id"].isin(read_queries(queries, columns)["id"]), "both", "candidate")
    table = whole if subset is None or tracks is None else read_tracks(tracks, queries, subset, columns)
    for name, run in read.items():
        if isinstance(run, PairTable):
            read[name] = _allowed(run, table, whole)
        else:
            run.place(find_rows(run.names, table, run.source, whole=whole), len(table))
    if judged:
        labels = labels_from_column([_allowed(pairs, table, whole) for pairs in judged], table, relevant_from)
    elif labels := labels_from_works(table):  # type: ignore[assignment]
        say_if_folders_are_works(tracks, table)
    else:
        raise InputError("there are no labels: give --tracks with works, --qrels, or runs with a label column")
    return Evaluation(read, table, labels)


def _read_run(name: str, source: Source, columns: Columns | None, tracks: pd.DataFrame | None) -> Run:
    try:
        dense = outside.read_dense(name, source, None if tracks is None else tracks["id"])
        return dense[0] if dense else read_pairs(source, columns, features=False)
    except EmptyTableError:
        nothing = pd.Categorical([], pd.Index([], dtype="str"))
        return PairTable(pd.DataFrame({"query": nothing, "candidate": nothing, "score": 0.0}), name, ["score"])


def _score_names(run: Run) -> list[str]:
    return run.ranking_columns() if isinstance(run, PairTable) else [*run.hints, *run.hints.values()]


def _allowed(table: PairTable, tracks: pd.DataFrame, whole: pd.DataFrame) -> PairTable:
    """The pairs that the protocol allows, with rows for ids."""
    table = with_rows(table, tracks, whole)
    pairs = Pairs.of(table.cells)
    kept = pairs.queries != pairs.candidates
    if "role" in tracks:
        kept &= is_query(tracks)[pairs.queries] & is_candidate(tracks)[pairs.candidates]
    return table if kept.all() else table.with_cells(table.cells[kept])


def _best_of_each(pairs: Pairs, scores: np.ndarray) -> np.ndarray:
    order = np.argsort(-scores)
    _, firsts = np.unique(pairs.keys()[order], return_index=True)
    return order[firsts]
