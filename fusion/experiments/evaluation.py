"""Measuring runs, ours or other systems', on the same labels and queries."""

import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.data import direction, outside
from coverfuse.data.identity import with_rows
from coverfuse.data.labels import Labels, labels_from_column, labels_from_works
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import unseen_only
from coverfuse.data.queries import is_candidate, is_query, read_tracks
from coverfuse.errors import InputError
from coverfuse.eval.metrics import score_queries
from coverfuse.io.pairs import MOST_PAIRS, Columns, PairTable, read_pairs
from coverfuse.io.schema import SIDES
from coverfuse.io.tables import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """Runs, with rows for ids, and the truth about their tracks."""

    runs: dict[str, PairTable]
    tracks: pd.DataFrame
    labels: Labels

    def measure(self, stated: direction.Stated, k: int, *, include_seen: bool) -> tuple[dict[str, pd.DataFrame], int]:
        """Each system's metrics for each query, and how many queries were left out as seen in training."""
        names, tables = ", ".join(self.runs), [run.cells for run in self.runs.values()]
        asked, seen = np.zeros((2, len(self.tracks)), bool)  # by any run, so that all runs answer the same queries
        for table in tables:
            asked[table["query"]] = True
            if "seen_in_training" in table and not include_seen:
                seen[table.loc[table["seen_in_training"], "query"]] = True
        if not self.labels.covers[asked].any():
            raise InputError(f"{names}: no query has a labelled cover")
        covers, left_out = unseen_only(self.labels.covers * asked, seen, names)
        if left_out:
            log.warning("left out %d queries whose works a model or ranker was trained on", left_out)
        if absent := np.count_nonzero(self.labels.covers[~asked]):
            log.info("%d tracks that have covers are not queries of the run, and are not scored", absent)
        stated.check([*self.runs, *(column for run in self.runs.values() for column in run.ranking_columns())])
        return dict(system for name in self.runs for system in self._systems(name, covers, stated, k)), left_out

    def _systems(
        self, name: str, covers: np.ndarray, stated: direction.Stated, k: int
    ) -> Iterator[tuple[str, pd.DataFrame]]:
        """Each query's metrics under the run's ``score``, or else under each of its score columns."""
        run = self.runs[name]
        columns = ["score"] if "score" in run.cells else run.ranking_columns()
        if not columns:
            raise InputError(f"{run.source}: no score or rank column; name one with --column score=NAME")
        pairs = Pairs.of(run.cells)
        relevant, repeats = self.labels.relevant(pairs), pairs.has_repeats()
        for column in columns:
            scores = run.cells[column].to_numpy()
            # A bad run is still a run: its labels are asked only if nothing else tells which way it points.
            sign = stated.sign(column, name) or direction.sign_by_ranks(run, column) or direction.sign_by_name(column)
            if not sign:
                sign = direction.decide_sign(column, name, column, by_labels=direction.sign_by_labels(scores, relevant))
            scores = sign * scores
            rows = _best_of_each(pairs, scores) if repeats else np.s_[:]
            metrics = score_queries(
                pairs.queries[rows], scores[rows], relevant[rows], covers, size=self.labels.size, k=k
            )
            if metrics.empty:
                raise InputError(f"{name}: no query has a labelled cover")
            yield (name if len(columns) == 1 else f"{name}: {column}"), metrics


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
    whole = None if tracks is None else read_tracks(tracks, queries, None)
    read = {name: _read_run(source, columns, whole) for name, source in runs.items()}
    if qrels is not None:
        judged = [read_pairs(qrels, columns, holds="label")]
    else:
        judged = [] if whole is not None and "work" in whole else list(read.values())
    if whole is None:
        ids = pd.concat([pairs.cells[side] for pairs in (*read.values(), *judged) for side in SIDES])
        whole = pd.DataFrame({"id": ids.astype("str").unique()})
    table = whole if subset is None or tracks is None else read_tracks(tracks, queries, subset)
    read = {name: _allowed(pairs, table, whole) for name, pairs in read.items()}
    judged = [_allowed(pairs, table, whole) for pairs in judged if "label" in pairs.cells]
    labels = labels_from_column(judged, table, relevant_from) if judged else labels_from_works(table)
    if labels is None:
        raise InputError("there are no labels: give --tracks with works, --qrels, or runs with a label column")
    return Evaluation(read, table, labels)


def _read_run(source: Source, columns: Columns | None, tracks: pd.DataFrame | None) -> PairTable:
    """A run's pairs. A matrix, or embeddings, make a run of every pair."""
    dense = outside.read_dense("run", source, None if tracks is None else tracks["id"])
    if dense is None:
        return read_pairs(source, columns, features=False)
    rows, names = pd.factorize(dense.names)
    dense.place(rows, len(names))
    if len(names) ** 2 > MOST_PAIRS:
        raise InputError(f"{dense.source}: more than the limit of {MOST_PAIRS:,} pairs; cut it with `rerank --top K`")
    pairs, hint = Pairs.product(np.arange(len(names)), np.arange(len(names))), dense.hints["score"]
    scores = dense.score(pairs.queries, pairs.candidates)[:, 0]
    table = pd.DataFrame({"query": names[pairs.queries], "candidate": names[pairs.candidates], hint: scores})
    return PairTable(table.dropna(), dense.source, [hint])


def _allowed(table: PairTable, tracks: pd.DataFrame, whole: pd.DataFrame) -> PairTable:
    """The pairs that the protocol allows, with rows for ids."""
    table = with_rows(table, tracks, whole)
    pairs = Pairs.of(table.cells)
    kept = is_query(tracks)[pairs.queries] & is_candidate(tracks)[pairs.candidates]
    kept &= pairs.queries != pairs.candidates
    return table if kept.all() else table.with_cells(table.cells[kept])


def _best_of_each(pairs: Pairs, scores: np.ndarray) -> np.ndarray:
    order = np.argsort(-scores)
    _, firsts = np.unique(pairs.keys()[order], return_index=True)
    return order[firsts]
