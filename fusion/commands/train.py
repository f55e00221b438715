"""``train``: a ranker from labelled tracks or candidates."""

import logging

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
        subset: A protocol, such as "lists" or "vocal".
        relevant_from: The lowest graded label that means a cover.
        measure: What early stopping and the search watch: "map" or "ndcg".
        search: Try a few tree sizes and learning rates.
        folds: The groups of works in cross-validation.
        seed: Of the folds, the trees and the tests.
        include_seen: Keep the queries whose works a model was trained on.
        output: A folder to save it in.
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
    found = study(config, inputs, include_seen=include_seen, seed=seed)
    ranker = Ranker(measure=measure, search=search, folds=folds, seed=seed)
    ranker.fit_examples(found.examples, found.manifest, found.labels.size)
    found.describe(ranker)
    best = ranker.report_.loc[ranker.report_["map"].idxmax()]
    if best["map_change"] > 0:
        log.warning(
            "the ranker loses to %s on held-out works: MAP %.3f against %.3f (%s)",
            *(best["name"], ranker.report_["map"][0], best["map"], p_in_words(best["p_value"])),
        )
    if output is not None:
        ranker.save(output)
    return ranker
