"""What training from works needs in every case: tracks with covers, a held-out part, and its MAP."""

from dataclasses import replace

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.eval.metrics import score_queries
from coverfuse.eval.splits import assign_folds
from coverfuse.features.collection import Collection, Request
from coverfuse.io.tables import Source
from coverfuse.io.tracks import load_tracks
from coverfuse.retrieval.extraction import collection_of
from coverfuse.retrieval.requests import answer_requests, report_skipped
from coverfuse.runtime.config import Config
from coverfuse.runtime.workers import resources_for

_FEWEST_WORKS, _MOST_HELD_OUT = 4, 300


def labelled_collection(data: Source, config: Config) -> tuple[pd.DataFrame, Collection]:
    """The tracks that have a work, and their collection."""
    tracks = load_tracks(data)
    if "work" not in tracks:
        raise InputError("training needs works: give tracks a 'work' column, or sort files into a folder for each")
    tracks = tracks.dropna(subset="work").reset_index(drop=True)
    return tracks, collection_of(tracks, resources_for(config))


def with_answers(collection: Collection, requests: list[Request]) -> Collection:
    """The collection, with the results of these requests."""
    answers = answer_requests(collection.tracks, requests, collection.resources)
    report_skipped(answers.skipped)
    return replace(collection, arrays=answers.arrays(requests))


def split_works(works: pd.Series, usable: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Row numbers to train and to validate on: a tenth of the works with two usable rows, and at least 2."""
    works = works if usable is None else works.where(usable)
    rows = np.flatnonzero(works.notna() & works.duplicated(keep=False))
    if (count := works.iloc[rows].nunique()) < _FEWEST_WORKS:
        raise InputError(
            f"training needs at least {_FEWEST_WORKS} works with two usable tracks each, and there are {count}"
        )
    folds = max(min(10, count // 2), count // _MOST_HELD_OUT)
    held_out = assign_folds(works.iloc[rows], folds, salt="validation") == 0
    return rows[~held_out], rows[held_out]


def average_precisions(similarity: np.ndarray, works: np.ndarray) -> pd.Series:
    """Each track's average precision when it queries all the others, from a square matrix."""
    codes = pd.factorize(works)[0]
    queries, candidates = np.nonzero(~np.eye(len(codes), dtype=bool))
    relevant, covers = codes[queries] == codes[candidates], np.bincount(codes)[codes] - 1
    return score_queries(queries, similarity[queries, candidates], relevant, covers)["map"]


def before_and_after(history: list[float], works: np.ndarray, measure: str = "map") -> pd.DataFrame:
    """The results of a training run. The held-out works chose the checkpoint, so they flatter it a little."""
    return pd.DataFrame(
        {"model": ["before", "after"], f"validation_{measure}": [history[0], max(history)], "works": len(set(works))}
    )
