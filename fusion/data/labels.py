"""The ground truth of which pairs are covers, taken from the tracks' works or from a label column."""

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
    """The ground truth about tracks, which are known by their row. A pair's key is that of ``Pairs.keys``."""

    works: np.ndarray  # each track's work, or ""; folds and confidence intervals keep a work's tracks together
    covers: np.ndarray  # for each track, how many of the candidates are its covers
    size: int  # how many candidates a query has in all; 0 if only lists are known
    cover_keys: pd.Index | None = None  # with a label column: the key of every pair that is a cover
    gains: pd.Series | None = None  # with graded labels: by key, each pair's grade, if that is above 0

    @functools.cached_property
    def grouped(self) -> pd.Categorical:
        """Return the works as categories, in which a track without a work is missing and has the code -1."""
        return pd.Categorical(pd.Series(self.works).where(self.works != ""))

    def relevant(self, pairs: Pairs) -> np.ndarray:
        """Flag the pairs that are covers."""
        if self.cover_keys is not None:
            return self.cover_keys.get_indexer(pairs.keys()) >= 0
        query_codes = self.grouped.codes
        candidate_codes = np.where(query_codes < 0, -2, query_codes)  # so that two tracks without a work differ
        return query_codes.take(pairs.queries) == candidate_codes.take(pairs.candidates)

    def graded(self, pairs: Pairs) -> Graded | None:
        """Collect the grades that nDCG needs for a run of these pairs. Return None if the labels are not graded."""
        if self.gains is None:
            return None
        grades_of_run = self.gains.reindex(pairs.keys(), fill_value=0).to_numpy()
        graded_pairs = Pairs.from_keys(self.gains.index.to_numpy())
        return Graded(grades_of_run, graded_pairs.queries, self.gains.to_numpy())


def labels_from_works(tracks: pd.DataFrame) -> Labels | None:
    """Label the tracks of each work as covers of each other. Return None if no track has a work.

    A track without a work is a cover of nothing.
    """
    if "work" not in tracks or tracks["work"].isna().all():
        return None
    query_mask = is_query(tracks)
    candidate_mask = is_candidate(tracks)

    candidates_by_work = tracks.loc[candidate_mask, "work"].value_counts()
    versions = tracks["work"].map(candidates_by_work).fillna(0).to_numpy(int)
    covers = np.where(candidate_mask, versions - 1, versions).clip(0)  # a track is no cover of itself
    covers[~query_mask] = 0

    candidates_per_query = int(candidate_mask.sum())
    if candidate_mask[query_mask].all():  # nor is it its own candidate
        candidates_per_query -= 1
    return Labels(tracks["work"].fillna("").to_numpy(object), covers, candidates_per_query)


def labels_from_column(lists: Sequence[PairTable], tracks: pd.DataFrame, relevant_from: float | None) -> Labels:
    """Take labels from the ``label`` column of lists that have rows of ``tracks`` in place of ids.

    A pair is a cover if its label is at least ``relevant_from``, which is 1 by default and must be given for graded
    labels. A repeated pair has its highest label, and a pair without a label is no cover.
    """
    table = pd.concat(listed.cells.filter([*SIDES, "label", "work"]) for listed in lists)
    has_grades = is_graded(table["label"])
    if relevant_from is None and has_grades:
        grades = [f"{grade:g}" for grade in np.unique(table["label"].dropna())]
        raise InputError(
            f"{lists[0].source}: the labels are graded ({some(grades, 8)}); "
            "say from which grade a pair is a cover with --relevant-from N"
        )
    threshold = 1 if relevant_from is None else relevant_from
    cover_rows = table[table["label"] >= threshold]
    cover_pairs = Pairs.union([Pairs.of(cover_rows)])
    cover_counts = np.bincount(cover_pairs.queries, minlength=len(tracks))
    gains = None
    if has_grades:
        positive = table[(table["label"] > 0) & (table["query"] != table["candidate"])]
        gains = positive["label"].groupby(Pairs.of(positive).keys()).max()
    works = _works_of_queries(table, tracks)
    return Labels(works, cover_counts, size=0, cover_keys=pd.Index(cover_pairs.keys()), gains=gains)


def warn_if_folders_are_works(source: object, tracks: pd.DataFrame) -> None:
    """Warn if the works were taken from the names of subfolders, which may as well be genres or albums."""
    folder = as_path(source)
    if not folder or not folder.is_dir() or "work" not in tracks or (folder / "tracks.csv").exists():
        return
    is_covers80 = "list" in tracks
    works = tracks["work"].dropna().unique()
    if not is_covers80 and all((folder / work).is_dir() for work in works):
        log.warning("the %d subfolders of %s are taken as works: %s", len(works), source, some(works, 3))


def _works_of_queries(pair_table: pd.DataFrame, tracks: pd.DataFrame) -> np.ndarray:
    """Find each track's work: from the pairs' work column, else from the tracks'. A query with neither gets its own."""
    works = tracks.get("work", pd.Series("", tracks.index)).fillna("").to_numpy(object, copy=True)
    queries = pair_table["query"].to_numpy()
    if "work" in pair_table:
        has_work = pair_table["work"].notna().to_numpy()
        works[queries[has_work]] = pair_table["work"].to_numpy(object)[has_work]
    queries_without_work = np.unique(queries[works[queries] == ""])
    works[queries_without_work] = "query " + tracks["id"].to_numpy(object)[queries_without_work]
    return works


def is_graded(labels: pd.Series) -> bool:
    """Check whether any label is other than 0 or 1."""
    return not labels.dropna().isin([0, 1]).all()
