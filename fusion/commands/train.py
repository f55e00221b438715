"""``train``: fit a ranker to labelled tracks or candidates."""

import logging

import pandas as pd

from coverfuse.data.inputs import read_inputs
from coverfuse.eval.presentation import p_in_words
from coverfuse.experiments.study import study
from coverfuse.io.atomic import check_model_folder
from coverfuse.io.tables import Columns, Source
from coverfuse.models.folders import user_path
from coverfuse.ranking.ranker import Ranker
from coverfuse.runtime.config import (
    Folder,
    Folders,
    Modalities,
    Names,
    Scores,
    config_from,
    documents_options,
)

log = logging.getLogger(__name__)


@documents_options
def train(
    tracks: Source | None = None,
    *,
    candidates: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    measure: str = "map",
    search: bool = False,
    folds: int = 5,
    seed: int = 0,
    include_seen: bool = False,
    output: Folder | None = None,
    modalities: Modalities = None,
    scores: Scores = None,
    columns: Columns | None = None,
    compare_by: Names = (),
    distance: Names = (),
    similarity: Names = (),
    models: Folders = (),
    whisper: Folder | None = None,
    recogniser: Folder | None = None,
    store: Folder | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
) -> Ranker:
    """Train a ranker on tracks with works, or on candidates with labels.

    Args:
        tracks: Anything that ``load_tracks`` takes, with works.
        candidates: Another system's lists, matrix or embeddings. A label column then stands in for works.
        subset: The part of the data set to use, such as "lists" or "vocal".
        relevant_from: The lowest graded label that means a cover.
        measure: The metric that early stopping and the search optimise: "map" or "ndcg".
        search: Try a few tree sizes and learning rates.
        folds: The number of folds into which cross-validation splits the works.
        seed: The random seed of the folds, the trees and the significance tests.
        include_seen: Keep the queries whose works a model was trained on.
        output: A folder to save the ranker in.
        {options}

    Returns:
        The ranker. Its ``report_`` compares it with outside systems and simpler methods, on held-out works.

    Example:
        >>> ranker = coverfuse.train("demo/tracks.csv", modalities="audio,phonemes", output="ranker")
    """
    config = config_from(locals())
    if output is not None:
        check_model_folder(user_path(output), "ranker")
    inputs = read_inputs(
        config, tracks, candidates=candidates, subset=subset, relevant_from=relevant_from, needs_labels=True
    )
    experiment = study(config, inputs, include_seen=include_seen, seed=seed)
    ranker = Ranker(measure=measure, search=search, folds=folds, seed=seed)
    ranker.fit_examples(experiment.examples, experiment.manifest, experiment.labels.size)
    experiment.describe(ranker)
    _warn_if_beaten(ranker.report_)
    if output is not None:
        ranker.save(output)
    return ranker


def _warn_if_beaten(report: pd.DataFrame) -> None:
    """Warn if a baseline or an outside system has a higher MAP than the ranker, which is the report's first row."""
    best = report.loc[report["map"].idxmax()]
    if best["map_change"] > 0:
        log.warning(
            "the ranker loses to %s on held-out works: MAP %.3f against %.3f (%s)",
            best["name"],
            report["map"][0],
            best["map"],
            p_in_words(best["p_value"]),
        )
