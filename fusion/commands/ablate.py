"""``ablate``: measure what each modality adds."""

from collections.abc import Sequence

import pandas as pd

from coverfuse.data.inputs import read_inputs
from coverfuse.errors import InputError
from coverfuse.eval.presentation import parse_metrics
from coverfuse.experiments import report
from coverfuse.experiments.ablation import run_ablation
from coverfuse.experiments.findings import check_slice_columns
from coverfuse.experiments.record import make_record
from coverfuse.experiments.study import study
from coverfuse.io import writing
from coverfuse.io.tables import Columns, Source
from coverfuse.runtime.config import (
    Folder,
    Folders,
    Modalities,
    Names,
    Scores,
    as_list,
    config_from,
    documents_options,
)

_DEFAULT_SLICES = ("language", "instrumental")  # columns that are sliced by whenever the tracks differ in them


@documents_options
def ablate(
    tracks: Source | None = None,
    *,
    candidates: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    features: bool = False,
    by: Names = (),
    folds: int = 5,
    seed: int = 0,
    include_seen: bool = False,
    rows: Names = (),
    metrics: Names = (),
    per_query: bool = False,
    output: Folder | Sequence[Folder] | None = None,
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
) -> pd.DataFrame:
    """Cross-validate, over works, a ranker for every subset of the modalities, beside untrained baselines.

    Args:
        tracks: Anything that ``load_tracks`` takes, with works.
        candidates: Another system's lists, matrix or embeddings. A label column then stands in for works.
        subset: The part of the data set to use, such as "lists" or "vocal".
        relevant_from: The lowest graded label that means a cover.
        features: Also measure each feature alone, and its ``importance`` to the ranker.
        by: Columns of the tracks to slice by, besides language and instrumental.
        folds: The number of folds into which cross-validation splits the works.
        seed: The random seed of the folds, the trees and the significance tests.
        include_seen: Keep the queries whose works a model was trained on.
        rows: The rows to keep, by name or by kind. The others are tested against the first.
        metrics: The metrics that tables show, such as "map,mr1,nar".
        per_query: Return, and write as data, a row for each system and query.
        output: One or more reports to write: .tex, .md, .html, a figure as .pdf or .svg, or data as .csv or .json.
        {options}

    Returns:
        A row for each system: its ``name``, its ``kind`` ("ranker", "system", "baseline" or "feature"), the metrics of
        ``evaluate``, and a test against the first row, which uses everything. A single modality's row also has its
        ``shapley`` share of MAP.

    Example:
        >>> coverfuse.ablate("demo/tracks.csv", modalities="audio,phonemes", output=["report.html", "table.tex"])
    """
    arguments = dict(locals())
    outputs = as_list(output)
    config = config_from(arguments)
    chosen_metrics = parse_metrics(as_list(metrics))
    for path in outputs:
        writing.check_output(path, report.ENDINGS, arguments)
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")

    inputs = read_inputs(
        config, tracks, candidates=candidates, subset=subset, relevant_from=relevant_from, needs_labels=True
    )
    default_slices = [name for name in _DEFAULT_SLICES if name in inputs.tracks and inputs.tracks[name].nunique() > 1]
    slice_columns = check_slice_columns(inputs.tracks, [*default_slices, *as_list(by)])

    in_detail = report.needs_details(outputs)
    experiment = study(config, inputs, include_seen=include_seen, seed=seed, in_detail=in_detail)
    importances = experiment.importances() if features or in_detail else None
    findings = run_ablation(
        experiment,
        folds=folds,
        features=features,
        rows=as_list(rows),
        by=slice_columns,
        metrics=chosen_metrics,
        importances=importances,
    )

    results = findings.per_query() if per_query else findings.results
    if outputs:
        record = make_record(ablate, arguments, experiment.manifest)
        report.write_reports(outputs, findings, results, record, experiment, importances)
    return results
