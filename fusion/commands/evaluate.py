"""``evaluate``: measure runs, from coverfuse or from other systems, with intervals and paired tests."""

from collections.abc import Mapping, Sequence

import pandas as pd

from coverfuse.data.direction import StatedSigns
from coverfuse.errors import InputError
from coverfuse.eval.presentation import parse_metrics
from coverfuse.experiments import report
from coverfuse.experiments.evaluation import read_evaluation
from coverfuse.experiments.findings import Findings, check_slice_columns
from coverfuse.experiments.measuring import Protocol
from coverfuse.experiments.record import make_record
from coverfuse.io import writing
from coverfuse.io.pairs import is_one_run
from coverfuse.io.tables import Columns, Source, as_path
from coverfuse.runtime.config import Folder, Names, as_list, documents_options

_THRESHOLD_METRICS = {"precision", "recall", "false_alarms"}  # they exist only at a threshold


@documents_options
def evaluate(
    runs: Source | Sequence[Source] | Mapping[str, Source],
    tracks: Source | None = None,
    *,
    queries: Source | None = None,
    qrels: Source | None = None,
    subset: str | None = None,
    relevant_from: float | None = None,
    by: Names = (),
    k: int = 100,
    threshold: float | None = None,
    own_queries: bool = False,
    include_seen: bool = False,
    metrics: Names = (),
    per_query: bool = False,
    seed: int = 0,
    columns: Columns | None = None,
    compare_by: Names = (),
    distance: Names = (),
    similarity: Names = (),
    output: Folder | Sequence[Folder] | None = None,
) -> pd.DataFrame:
    """Measure runs on the same queries, and test each against the first.

    Args:
        runs: A run, a list of them, or a dict of them by name. A run is a file, a DataFrame, an array or a nested
            dict ``{query: {candidate: score}}``.
        tracks: Anything that ``load_tracks`` takes. Their works are the labels, unless there are ``qrels``.
        queries: The queries, if they are not among the tracks.
        qrels: Labelled pairs, in the same forms as a run. With neither, the runs' own label column is used.
        subset: The part of the data set to use, such as "lists" or "vocal".
        relevant_from: The lowest graded label that means a cover.
        by: Columns of the tracks to slice by.
        k: The depth of recall.
        threshold: Add the precision, recall and false alarms of the pairs whose probability, or else score, reaches it.
        own_queries: Measure each run on the queries that it has. By default, one that it lacks counts 0.
        include_seen: Keep the queries whose works a model was trained on.
        metrics: The metrics that tables show, such as "map,mr1,nar".
        per_query: Return, and write as data, a row for each run and query.
        seed: The random seed of the confidence intervals and the significance tests.
        {options}
        output: One or more reports to write: .tex, .md, .html, a figure as .pdf or .svg, or data as .csv or .json.

    Returns:
        A row for each run: MAP with its interval, MR1, NAR, MRR, P@1, P@10, MAP@10, recall and nDCG.

    Example:
        >>> coverfuse.evaluate({"q": {"a": 0.9, "b": 0.2}}, qrels={"q": {"a": 1}})["map"]
    """
    arguments = dict(locals())
    outputs = as_list(output)
    chosen_metrics = parse_metrics(as_list(metrics), k)
    for path in outputs:
        writing.check_output(path, report.ENDINGS, arguments)
    if threshold is None and _THRESHOLD_METRICS.intersection(chosen_metrics):
        raise InputError("precision, recall and false alarms need a --threshold")

    evaluation = read_evaluation(
        _runs_by_name(runs),
        tracks,
        queries=queries,
        qrels=qrels,
        subset=subset,
        relevant_from=relevant_from,
        columns=columns,
    )
    slice_columns = check_slice_columns(evaluation.tracks, as_list(by))
    query_mask, left_out = evaluation.select_queries(include_seen=include_seen)

    protocol = Protocol(evaluation.labels, query_mask, k, threshold, own_queries, report.needs_details(outputs))
    directions = StatedSigns(as_list(distance), as_list(similarity))
    systems = evaluation.measure(protocol, directions, as_list(compare_by))
    findings = Findings(systems, evaluation.tracks, evaluation.labels, left_out, slice_columns, chosen_metrics, seed)

    results = findings.per_query() if per_query else findings.results
    if outputs:
        record = make_record(evaluate, arguments, None)
        report.write_reports(outputs, findings, results, record)
    return results


def _runs_by_name(runs: Source | Sequence[Source] | Mapping[str, Source]) -> dict[str, Source]:
    """Give each run a different name: its key in the user's dict, else its path, else its number."""
    if isinstance(runs, Mapping) and not is_one_run(runs):
        return dict(runs)
    named: dict[str, Source] = {}
    for number, run in enumerate(as_list(runs), 1):
        name = str(run) if as_path(run) else f"run {number}"
        if name in named:
            name = f"{name} ({number})"
        named[name] = run
    return named
