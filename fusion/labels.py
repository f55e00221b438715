"""Which pairs are covers: from the tracks' works, or from a label column."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some


@dataclass(frozen=True)
class Labels:
    """The truth about tracks, which are known by their row."""

    works: np.ndarray  # each track's work, by which folds are made and intervals drawn; "" if it has none
    covers: np.ndarray  # how many covers of each track the candidates hold
    size: int  # how many candidates a query has in all; 0 if only lists are known
    judged: pd.Index | None = None  # with a label column: query * tracks + candidate of every cover

    @functools.cached_property
    def grouped(self) -> pd.Categorical:
        return pd.Categorical(pd.Series(self.works).where(self.works != ""))

    def relevant(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        if self.judged is not None:
            return self.judged.get_indexer(queries.astype(np.int64) * len(self.works) + candidates) >= 0
        codes = self.grouped.codes
        return (codes[queries] == codes[candidates]) & (codes[queries] >= 0)


def labels_from_works(tracks: pd.DataFrame) -> Labels | None:
    """Tracks of one work are covers of each other. A track with no work is a cover of nothing."""
    if "work" not in tracks or tracks["work"].isna().all():
        return None
    candidates = is_candidate(tracks)
    covers = tracks["work"].map(tracks.loc[candidates, "work"].value_counts()).fillna(0).to_numpy(int) - candidates
    size = int(candidates.sum() - candidates[is_query(tracks)].all())
    return Labels(tracks["work"].fillna("").to_numpy(object), covers.clip(0) * is_query(tracks), size)


def labels_from_column(judged: Sequence[pd.DataFrame], tracks: pd.DataFrame, relevant_from: float | None) -> Labels:
    """From tables with rows for ids. A repeated pair has its highest label, and one with none is no cover."""
    pairs = pd.concat(table[table.columns.intersection(["query", "candidate", "label", "work"])] for table in judged)
    queries, candidates = pairs["query"].to_numpy(), pairs["candidate"].to_numpy()
    if relevant_from is None and is_graded(pairs["label"]):
        grades = np.unique(pairs["label"].dropna())
        raise InputError(
            f"{judged[0].attrs['source']}: the labels are graded ({some((f'{grade:g}' for grade in grades), 8)}); "
            "say from which grade a pair is a cover with --relevant-from N"
        )
    covers = (pairs["label"] >= (1 if relevant_from is None else relevant_from)).to_numpy() & (queries != candidates)
    keys = pd.Index(np.unique(queries[covers].astype(np.int64) * len(tracks) + candidates[covers]))
    works = (
        tracks["work"].fillna("").to_numpy(object, copy=True) if "work" in tracks else np.full(len(tracks), "", object)
    )
    if "work" in pairs:
        named = pairs["work"].notna().to_numpy()
        works[queries[named]] = pairs["work"].to_numpy(object)[named]
    alone = np.unique(queries[works[queries] == ""])
    works[alone] = "query " + tracks["id"].to_numpy(object)[alone]
    return Labels(works, np.bincount(keys // len(tracks), minlength=len(tracks)), 0, keys)


def is_graded(labels: pd.Series) -> bool:
    return not labels.dropna().isin([0, 1]).all()


def is_query(tracks: pd.DataFrame) -> np.ndarray:
    return (tracks["role"] != "candidate").to_numpy() if "role" in tracks else np.ones(len(tracks), bool)


def is_candidate(tracks: pd.DataFrame) -> np.ndarray:
    return (tracks["role"] != "query").to_numpy() if "role" in tracks else np.ones(len(tracks), bool)
