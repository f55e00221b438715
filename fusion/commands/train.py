"""``train``: a ranker from labelled tracks or candidates. ``score``: the table that a ranker works on."""

import logging
from pathlib import Path
from typing import Unpack

import pandas as pd

from coverfuse.eval.significance import compare_systems
from coverfuse.examples import Study, study
from coverfuse.inputs import orient_systems, read_inputs
from coverfuse.io.atomic import check_model_folder
from coverfuse.io.tables import Source
from coverfuse.job import Job
from coverfuse.options import Options
from coverfuse.provenance import training_record
from coverfuse.ranker import Ranker
from coverfuse.runs import with_ids

log = logging.getLogger(__name__)


def train(
    tracks: Source | None = None,
    *,
    candidates: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    measure: str = "map",
    search: bool = False,
    folds: int = 5,
    include_seen: bool = False,
    output: str | Path | None = None,
    **options: Unpack[Options],
) -> Ranker:
    """Train a ranker on tracks with works, or on candidates with labels, and save it in the folder ``output``.

    Its ``report_`` compares it with simpler methods, by cross-validation over works.

    >>> ranker = coverfuse.train("tracks.csv", modalities="audio,phonemes,lyrics", output="ranker")
    """
    if output is not None:
        check_model_folder(Path(output), "ranker")
    inputs = read_inputs(tracks, None, candidates, subset, options)
    found = study(inputs, options, relevant_from=relevant_from, include_seen=include_seen)
    ranker = Ranker(measure=measure, search=search, folds=folds).fit_examples(found.examples, found.labels.size)
    describe(ranker, found)
    best = ranker.report_.loc[ranker.report_["map"].idxmax()]
    if best["map_change"] > 0:
        log.warning(
            "the ranker loses to %s on held-out works: MAP %.3f against %.3f (p = %.2f)",
            *(best["name"], ranker.report_["map"][0], best["map"], best["p_value"]),
        )
    if output is not None:
        ranker.save(output)
    return ranker


def describe(ranker: Ranker, found: Study) -> None:
    """Record in a fitted ranker what it was trained on and with, and how it compares with the baselines."""
    job, scores = found.job, {"ranker": ranker.held_out_scores_} | found.baselines(ranker.settings_, ranker.folds)
    ranker.report_ = compare_systems(
        {name: found.metrics(s) for name, s in scores.items()}, pd.Series(found.labels.works)
    )
    ranker.models_ = job.models()
    ranker.signs_ = {
        f"{system.name}.{feature}": int(sign)
        for system in job.inputs.systems
        for feature, sign in zip(system.hints, system.signs, strict=True)
    }
    taught = job.inputs.tracks.assign(work=found.labels.grouped.astype(object)).iloc[
        found.examples.table["query"].unique()
    ]
    content = [column for column in ("audio", "chroma", "lyrics", "phonemes") if column in taught]
    ranker.trained_on_ = training_record(taught, content or ["title", "video_title"], job.store)


def score(
    tracks: Source | None = None,
    *,
    queries: Source | None = None,
    candidates: Source | None = None,
    relevant_from: float | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """The candidates table: each pair's features and their context, as ``Ranker.fit`` and ``predict`` take it.

    With labels, ``cover`` says whether the pair is one, and ``work`` is the query's.
    """
    inputs = read_inputs(tracks, queries, candidates, None, options)
    labels = inputs.labels(relevant_from)
    orient_systems(inputs, labels, options, {})
    table = pd.concat(Job(inputs, options).tables(neighbours=True), ignore_index=True)
    if labels is not None:
        rows = table["query"].to_numpy()
        table = table.assign(cover=labels.relevant(rows, table["candidate"].to_numpy()), work=labels.works[rows])
    return with_ids(table, inputs.tracks)
