"""``ablate``: what each modality adds."""

from collections.abc import Sequence

import pandas as pd

from coverfuse.data.inputs import read_inputs
from coverfuse.errors import InputError
from coverfuse.eval.presentation import check_metrics
from coverfuse.experiments import report
from coverfuse.experiments.ablation import run_ablation
from coverfuse.experiments.findings import check_columns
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

_USUAL_SLICES = ("language", "instrumental")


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
        subset: A protocol, such as "lists" or "vocal".
        relevant_from: The lowest graded label that means a cover.
        features: Also measure each feature alone, and its ``importance`` to the ranker.
        by: Columns of the tracks to slice by, besides language and instrumental.
        folds: The groups of works in cross-validation.
        seed: Of the folds, the trees and the tests.
        include_seen: Keep the queries whose works a model was trained on.
        rows: The rows to keep, by name or by kind. The others are tested against the first.
        metrics: Those that tables show, such as "map,mr1,nar".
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
    arguments, outputs = dict(locals()), as_list(output)
    config, shown = config_from(arguments), check_metrics(as_list(metrics))
    for path in outputs:
        writing.check_output(path, report.ENDINGS, arguments)
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    inputs = read_inputs(
        config, tracks, candidates=candidates, subset=subset, relevant_from=relevant_from, needs_labels=True
    )
    usual = [name for name in _USUAL_SLICES if name in inputs.tracks and inputs.tracks[name].nunique() > 1]
    by = check_columns(inputs.tracks, [*usual, *as_list(by)])
    in_detail = report.needs_details(outputs)
    found = study(config, inputs, include_seen=include_seen, seed=seed, in_detail=in_detail)
    importances = found.importances() if features or in_detail else None
    findings = run_ablation(
        found, folds=folds, features=features, rows=as_list(rows), by=by, metrics=shown, importances=importances
    )
    data = findings.per_query() if per_query else findings.results
    if outputs:
        report.write_reports(
            outputs, findings, data, make_record(ablate, arguments, found.manifest), found, importances
        )
    return data
