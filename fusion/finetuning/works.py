"""The steps that all training on works shares: loading the tracks, holding some works out, and measuring on those."""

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

_MIN_WORKS = 4  # two to train on, and two to hold out
_VALIDATION_FOLDS = 10  # as a rule, one work in this many is held out
_MAX_VALIDATION_WORKS = 300  # roughly; a large set holds out a smaller share


def labelled_collection(data: Source, config: Config) -> tuple[pd.DataFrame, Collection]:
    """Load the tracks that have a work, and return them both as a table and as a collection to extract from."""
    tracks = load_tracks(data)
    if "work" not in tracks:
        raise InputError("training needs works: give tracks a 'work' column, or sort files into a folder for each")
    tracks = tracks.dropna(subset="work").reset_index(drop=True)
    return tracks, collection_of(tracks, resources_for(config))


def with_extracted(collection: Collection, requests: list[Request]) -> Collection:
    """Run extraction requests, and return the collection with their arrays. Unreadable files are warned of."""
    answers = answer_requests(collection.tracks, requests, collection.resources)
    report_skipped(answers.skipped)
    return replace(collection, arrays=answers.arrays(requests))


def split_works(works: pd.Series, usable: np.ndarray | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Split rows by their work, and return the row numbers to train on and those to validate on.

    Only works with two or more ``usable`` rows are used. A tenth of them are held out: at least 2, and about 300 at
    most.
    """
    if usable is not None:
        works = works.where(usable)
    has_cover = works.notna() & works.duplicated(keep=False)
    rows = np.flatnonzero(has_cover)
    work_count = works.iloc[rows].nunique()
    if work_count < _MIN_WORKS:
        raise InputError(
            f"training needs at least {_MIN_WORKS} works with two usable tracks each, and there are {work_count}"
        )
    folds = min(_VALIDATION_FOLDS, work_count // 2)
    folds = max(folds, work_count // _MAX_VALIDATION_WORKS)
    is_held_out = assign_folds(works.iloc[rows], folds, salt="validation") == 0
    return rows[~is_held_out], rows[is_held_out]


def mean_average_precision(similarity: np.ndarray, works: np.ndarray) -> float:
    """Compute the MAP when each track queries all the others, from a (tracks, tracks) matrix."""
    work_codes = pd.factorize(works)[0]
    queries, candidates = np.nonzero(~np.eye(len(work_codes), dtype=bool))
    relevant = work_codes[queries] == work_codes[candidates]
    covers = np.bincount(work_codes)[work_codes] - 1
    metrics = score_queries(queries, similarity[queries, candidates], relevant, covers)
    return float(metrics["map"].mean())


def before_and_after(history: list[float], validation_works: np.ndarray, metric: str = "map") -> pd.DataFrame:
    """Tabulate a training run's first and best validation scores.

    The held-out works also chose the checkpoint, so the second score flatters it a little.
    """
    return pd.DataFrame(
        {
            "model": ["before", "after"],
            f"validation_{metric}": [history[0], max(history)],
            "works": len(set(validation_works)),
        }
    )
