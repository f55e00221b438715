"""Which pairs are covers: from the tracks' works, or from a label column."""

import functools
import logging
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.data.pairs import Pairs
from coverfuse.data.queries import is_candidate, is_query
from coverfuse.errors import InputError, some
from coverfuse.eval.metrics import Graded
from coverfuse.io.pairs import PairTable
from coverfuse.io.schema import SIDES
from coverfuse.io.tables import as_path

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Labels:
    """The truth about tracks, which are known by their row."""

    works: np.ndarray  # each track's work, by which folds are made and intervals drawn; "" if it has none
    covers: np.ndarray  # how many covers of each track the candidates hold
    size: int  # how many candidates a query has in all; 0 if only lists are known
    judged: pd.Index | None = None  # with a label column: the key of every pair that is a cover
    gains: pd.Series | None = None  # with graded labels: by key, each pair's grade, if that is above 0

    @functools.cached_property
    def grouped(self) -> pd.Categorical:
        return pd.Categorical(pd.Series(self.works).where(self.works != ""))

    def relevant(self, pairs: Pairs) -> np.ndarray:
        if self.judged is not None:
            return self.judged.get_indexer(pairs.keys()) >= 0
        codes = self.grouped.codes
        return codes.take(pairs.queries) == np.where(codes < 0, -2, codes).take(pairs.candidates)

    def graded(self, pairs: Pairs) -> Graded | None:
        if self.gains is None:
            return None
        owners = Pairs.from_keys(self.gains.index.to_numpy()).queries
        return Graded(self.gains.reindex(pairs.keys(), fill_value=0).to_numpy(), owners, self.gains.to_numpy())


def labels_from_works(tracks: pd.DataFrame) -> Labels | None:
    """Tracks of one work are covers of each other. A track with no work is a cover of nothing."""
    if "work" not in tracks or tracks["work"].isna().all():
        return None
    candidates = is_candidate(tracks)
    versions = tracks.loc[candidates, "work"].value_counts()
    covers = tracks["work"].map(versions).fillna(0).to_numpy(int) - candidates
    size = int(candidates.sum() - candidates[is_query(tracks)].all())
    return Labels(tracks["work"].fillna("").to_numpy(object), covers.clip(0) * is_query(tracks), size)


def labels_from_column(judged: Sequence[PairTable], tracks: pd.DataFrame, relevant_from: float | None) -> Labels:
    """From tables with rows for ids. A repeated pair has its highest label, and one with none is no cover."""
    table = pd.concat(pairs.cells.filter([*SIDES, "label", "work"]) for pairs in judged)
    if relevant_from is None and is_graded(table["label"]):
        grades = [f"{grade:g}" for grade in np.unique(table["label"].dropna())]
        raise InputError(
            f"{judged[0].source}: the labels are graded ({some(grades, 8)}); "
            "say from which grade a pair is a cover with --relevant-from N"
        )
    relevant = table["label"] >= (1 if relevant_from is None else relevant_from)
    covers = Pairs.union([Pairs.of(table[relevant])])
    counts = np.bincount(covers.queries, minlength=len(tracks))
    gains = None
    if is_graded(table["label"]):
        positive = table[(table["label"] > 0) & (table["query"] != table["candidate"])]
        gains = positive["label"].groupby(Pairs.of(positive).keys()).max()
    return Labels(_works_of_queries(table, tracks), counts, 0, pd.Index(covers.keys()), gains)


def say_if_folders_are_works(source: object, tracks: pd.DataFrame) -> None:
    """They may as well be genres or albums."""
    if (folder := as_path(source)) and folder.is_dir() and "work" in tracks and not (folder / "tracks.csv").exists():
        works = tracks["work"].dropna().unique()
        if "list" not in tracks and all((folder / work).is_dir() for work in works):
            log.warning("the %d subfolders of %s are taken as works: %s", len(works), source, some(works, 3))


def _works_of_queries(table: pd.DataFrame, tracks: pd.DataFrame) -> np.ndarray:
    """From the pairs' work column, else from the tracks'. A query with neither is a work of its own."""
    works = tracks.get("work", pd.Series("", tracks.index)).fillna("").to_numpy(object, copy=True)
    queries = table["query"].to_numpy()
    if "work" in table:
        named = table["work"].notna().to_numpy()
        works[queries[named]] = table["work"].to_numpy(object)[named]
    alone = np.unique(queries[works[queries] == ""])
    works[alone] = "query " + tracks["id"].to_numpy(object)[alone]
    return works


def is_graded(labels: pd.Series) -> bool:
    return not labels.dropna().isin([0, 1]).all()
