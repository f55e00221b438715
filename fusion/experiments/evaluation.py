"""Reading runs, from coverfuse or from other systems, and measuring them on the same labels and queries."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.data import direction, outside
from coverfuse.data.identity import find_rows, with_rows
from coverfuse.data.labels import Labels, labels_from_column, labels_from_works, warn_if_folders_are_works
from coverfuse.data.pairs import Pairs
from coverfuse.data.provenance import exclude_seen_queries
from coverfuse.data.queries import is_candidate, is_query, read_queries, read_tracks
from coverfuse.data.systems import DenseSystem
from coverfuse.errors import EmptyTableError, InputError
from coverfuse.experiments.measuring import Block, Measured, Protocol, measure, measure_system
from coverfuse.io.pairs import PairTable, read_pairs
from coverfuse.io.schema import SIDES
from coverfuse.io.tables import Columns, Source

Run = PairTable | DenseSystem  # ranked lists, or a matrix or embeddings that can score every pair
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Evaluation:
    """Runs and the labels to measure them on. The runs name each track by its row in ``tracks``."""

    runs: dict[str, Run]
    tracks: pd.DataFrame
    labels: Labels

    def select_queries(self, *, include_seen: bool) -> tuple[np.ndarray, int]:
        """Return a mask of the tracks to use as queries, and how many queries were left out as seen in training."""
        run_names = ", ".join(self.runs)
        if not self.labels.covers.any():
            raise InputError(f"{run_names}: no query has a labelled cover")
        if include_seen:
            return is_query(self.tracks), 0

        has_mark, is_seen = self._training_marks()
        exclude_seen_queries(
            self.labels.covers * has_mark, is_seen, run_names
        )  # refuses runs whose queries were all seen
        left_out = int(np.count_nonzero(self.labels.covers[is_seen]))
        if left_out:
            log.warning("left out %d queries whose works a model or ranker was trained on", left_out)
        return is_query(self.tracks) & ~is_seen, left_out

    def measure(
        self, protocol: Protocol, stated: direction.StatedSigns, compare_by: Sequence[str]
    ) -> dict[str, Measured]:
        """Measure each run's ``score`` column or, if it has none, each of its score columns. Return them by title.

        ``stated`` has the scores that the user declared as distances or similarities, and ``compare_by`` how the user
        wants embeddings compared.
        """
        dense_runs = [run for run in self.runs.values() if isinstance(run, DenseSystem)]
        outside.choose_comparisons(dense_runs, compare_by, {})
        known_names = list(self.runs)
        for run in self.runs.values():
            known_names += _score_names(run)
        stated.check(known_names)

        systems = {}
        for name, run in self.runs.items():
            if isinstance(run, PairTable):
                rankings = self._measure_lists(name, run, protocol, stated)
            else:
                rankings = self._measure_dense(name, run, protocol, stated)
            for title, measured in rankings:
                if measured.metrics.empty:
                    raise InputError(f"{name}: no query has a labelled cover")
                systems[title] = measured
            # A run's rankings all lack the same queries, so the last one speaks for them.
            if measured.missing_queries and not protocol.own_queries:
                log.warning(
                    "%s lacks %d of the %d queries, which count 0; --own-queries would leave them out",
                    name,
                    measured.missing_queries,
                    len(measured.metrics),
                )
        return systems

    def _training_marks(self) -> tuple[np.ndarray, np.ndarray]:
        """Return two masks of tracks: the queries of runs that have ``seen_in_training``, and the seen tracks."""
        has_mark = np.zeros(len(self.tracks), bool)
        is_seen = np.zeros(len(self.tracks), bool)
        for run in self.runs.values():
            if isinstance(run, PairTable) and "seen_in_training" in run.cells:
                table = run.cells
                has_mark[table["query"]] = True
                is_seen[table.loc[table["seen_in_training"], "query"]] = True

        # A run that lacks a query cannot mark it, but may have marked another track of its work.
        works = self.labels.grouped.codes
        seen_works = works[is_seen & (works >= 0)]
        is_seen |= np.isin(works, seen_works) & ~has_mark
        return has_mark, is_seen

    def _measure_lists(
        self, name: str, run: PairTable, protocol: Protocol, stated: direction.StatedSigns
    ) -> Iterator[tuple[str, Measured]]:
        """Yield the title and the results of each score column of a table of pairs."""
        columns = ["score"] if "score" in run.cells else run.ranking_columns()
        if not columns:
            raise InputError(f"{run.source}: no score or rank column; name one with --column score=NAME")
        pairs = Pairs.of(run.cells)
        has_repeats = pairs.has_repeats()
        has_probabilities = columns == ["score"] and "probability" in run.cells

        for column in columns:
            sign = self._sign_of_column(name, run, column, pairs, stated)
            scores = run.cells[column].to_numpy()
            if sign <= 0:
                scores = -scores
            rows = _best_row_of_each_pair(pairs, scores) if has_repeats else slice(None)
            probabilities = run.cells["probability"].to_numpy()[rows] if has_probabilities else None
            title = name if len(columns) == 1 else f"{name}: {column}"
            yield title, measure(protocol, Block(pairs[rows], scores[rows], probabilities, sign))

    def _sign_of_column(
        self, name: str, run: PairTable, column: str, pairs: Pairs, stated: direction.StatedSigns
    ) -> int:
        """Return 1 if a column is a similarity, and -1 if it is a distance.

        The labels decide only when nothing else does, so that a bad run is measured as bad, and not turned round.
        """
        sign = stated.sign(column, name) or direction.sign_by_ranks(run, column) or direction.sign_by_name(column)
        if sign:
            return sign
        by_labels = direction.sign_by_labels(run.cells[column].to_numpy(), self.labels.relevant(pairs))
        return direction.decide_sign(column, name, column, by_labels=by_labels)

    def _measure_dense(
        self, name: str, run: DenseSystem, protocol: Protocol, stated: direction.StatedSigns
    ) -> Iterator[tuple[str, Measured]]:
        """Return the title and the results of each feature of a matrix or of embeddings."""
        for position, (feature, hint) in enumerate(run.hints.items()):
            sign = stated.sign(feature, hint, name) or direction.sign_by_name(hint)
            if not sign:
                by_labels = direction.signs_by_labels(run, self.labels)[position]
                sign = direction.decide_sign(name, name, hint, by_labels=by_labels)
            run.signs[position] = sign
        lists = run.ranking(np.flatnonzero(protocol.queries), is_candidate(self.tracks))
        titles = [name] if len(run.hints) == 1 else [f"{name}: {feature}" for feature in run.hints]
        return measure_system(protocol, run, lists, titles)


def read_evaluation(
    sources: Mapping[str, Source],
    tracks: Source | None,
    *,
    queries: Source | None,
    qrels: Source | None,
    subset: str | None,
    relevant_from: float | None,
    columns: Columns | None,
) -> Evaluation:
    """Read the runs in ``sources``, their tracks and the labels. The other arguments are those of ``evaluate``.

    The labels come from ``qrels`` if given, else from the works of ``tracks``, else from the runs' label column.
    """
    all_tracks = None if tracks is None else read_tracks(tracks, queries, None, columns)
    runs = {name: _read_run(name, source, columns, all_tracks) for name, source in sources.items()}
    label_tables = _label_tables(runs, all_tracks, qrels, columns)
    if all_tracks is None:
        all_tracks = _tracks_named_in(runs, label_tables, queries, columns)

    subset_tracks = all_tracks
    if subset is not None and tracks is not None:
        subset_tracks = read_tracks(tracks, queries, subset, columns)
    for name, run in runs.items():
        if isinstance(run, PairTable):
            runs[name] = _allowed_pairs(run, subset_tracks, all_tracks)
        else:
            rows = find_rows(run.names, subset_tracks, run.source, whole=all_tracks)
            run.place(rows, len(subset_tracks))

    if label_tables:
        allowed_tables = [_allowed_pairs(table, subset_tracks, all_tracks) for table in label_tables]
        return Evaluation(runs, subset_tracks, labels_from_column(allowed_tables, subset_tracks, relevant_from))
    labels = labels_from_works(subset_tracks)
    if not labels:
        raise InputError("there are no labels: give --tracks with works, --qrels, or runs with a label column")
    warn_if_folders_are_works(tracks, subset_tracks)
    return Evaluation(runs, subset_tracks, labels)


def _read_run(name: str, source: Source, columns: Columns | None, tracks: pd.DataFrame | None) -> Run:
    """Read one run. An empty table is no mistake here: it is a run that retrieved nothing."""
    try:
        dense_systems = outside.read_dense(name, source, None if tracks is None else tracks["id"])
        return dense_systems[0] if dense_systems else read_pairs(source, columns, features=False)
    except EmptyTableError:
        no_ids = pd.Categorical([], pd.Index([], dtype="str"))
        return PairTable(pd.DataFrame({"query": no_ids, "candidate": no_ids, "score": 0.0}), name, ["score"])


def _label_tables(
    runs: Mapping[str, Run], tracks: pd.DataFrame | None, qrels: Source | None, columns: Columns | None
) -> list[PairTable]:
    """Return the tables of pairs whose ``label`` column holds the labels, or none if the tracks' works do."""
    if qrels is not None:
        table = read_pairs(qrels, columns, holds="label")
        if "label" not in table.cells:
            raise InputError(f"{table.source}: no label column; name it with --column label=NAME")
        return [table]
    if tracks is not None and "work" in tracks:
        return []
    return [run for run in runs.values() if isinstance(run, PairTable) and "label" in run.cells]


def _tracks_named_in(
    runs: Mapping[str, Run], label_tables: list[PairTable], queries: Source | None, columns: Columns | None
) -> pd.DataFrame:
    """Make a tracks table from every id in the runs and the labels, for a user who gave none."""
    id_lists = [run.names for run in runs.values() if isinstance(run, DenseSystem)]
    pair_tables = [run for run in runs.values() if isinstance(run, PairTable)]
    for table in [*pair_tables, *label_tables]:
        id_lists += [table.cells[side].cat.categories for side in SIDES]
    all_ids = id_lists[0].append(id_lists[1:])
    tracks = pd.DataFrame({"id": all_ids.astype("str").unique()})
    if queries is not None:
        query_ids = read_queries(queries, columns)["id"]
        tracks["role"] = np.where(tracks["id"].isin(query_ids), "both", "candidate")
    return tracks


def _score_names(run: Run) -> list[str]:
    """List the names by which the user can declare a run's scores as distances or similarities."""
    if isinstance(run, PairTable):
        return run.ranking_columns()
    return [*run.hints, *run.hints.values()]


def _allowed_pairs(table: PairTable, subset_tracks: pd.DataFrame, all_tracks: pd.DataFrame) -> PairTable:
    """Replace ids with rows of ``subset_tracks``. Drop pairs of a track with itself, and those that roles forbid."""
    table = with_rows(table, subset_tracks, all_tracks)
    pairs = Pairs.of(table.cells)
    is_allowed = pairs.queries != pairs.candidates
    if "role" in subset_tracks:
        is_allowed &= is_query(subset_tracks)[pairs.queries] & is_candidate(subset_tracks)[pairs.candidates]
    return table if is_allowed.all() else table.with_cells(table.cells[is_allowed])


def _best_row_of_each_pair(pairs: Pairs, scores: np.ndarray) -> np.ndarray:
    """Return the row of each distinct pair's highest score, for a run that lists some pairs twice."""
    order = np.argsort(-scores)
    _, first_occurrences = np.unique(pairs.keys()[order], return_index=True)
    return order[first_occurrences]
