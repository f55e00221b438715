"""``ablate``: what each modality adds."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from coverfuse.data.inputs import read_inputs
from coverfuse.errors import InputError
from coverfuse.experiments.ablation import run_ablation
from coverfuse.experiments.report import write_report
from coverfuse.experiments.slices import check_columns
from coverfuse.experiments.study import study
from coverfuse.io import writing
from coverfuse.io.pairs import Columns
from coverfuse.io.tables import Source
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
    include_seen: bool = False,
    output: Folder | Sequence[Folder] | None = None,
    modalities: Modalities = None,
    scores: Scores = None,
    columns: Columns | None = None,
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
        features: Also measure each feature alone.
        by: Columns of the tracks to slice by, besides language and instrumental.
        folds: The groups of works in cross-validation.
        include_seen: Keep the queries whose works a model was trained on.
        output: One or more reports to write: .html, .md, .tex, .json or .csv.
        {options}

    Returns:
        A row for each system: its ``name``, its ``kind`` ("ranker", "baseline" or "feature"), the metrics of
        ``evaluate``, and a test against the first row, which uses everything. A single modality's row also has its
        ``shapley`` share of MAP.

    Example:
        >>> coverfuse.ablate("demo/tracks.csv", modalities="audio,phonemes", output=["report.html", "table.tex"])
    """
    config = config_from(locals())
    for path in as_list(output):
        writing.check_output(path, [*writing.REPORTS, ".html"], tracks, candidates, *config.scores.values())
    if folds < 2:
        raise InputError(f"cross-validation needs at least 2 folds, not {folds}")
    inputs = read_inputs(
        config, tracks, candidates=candidates, subset=subset, relevant_from=relevant_from, needs_labels=True
    )
    usual = [name for name in _USUAL_SLICES if name in inputs.tracks and inputs.tracks[name].nunique() > 1]
    by = check_columns(inputs.tracks, [*usual, *as_list(by)])
    found = study(config, inputs, include_seen=include_seen)
    result, held_out = run_ablation(found, folds=folds, features=features, by=by)
    for path in as_list(output):
        if Path(path).suffix.lower() == ".html":
            write_report(Path(path).expanduser(), result, found, held_out)
        else:
            writing.write(result, path, writing.REPORTS)
    return result
