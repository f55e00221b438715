"""``evaluate``: the metrics of runs, ours or other systems', with intervals and paired tests."""

from collections.abc import Mapping, Sequence

import pandas as pd

from coverfuse.data.direction import Stated
from coverfuse.experiments.evaluation import read_evaluation
from coverfuse.experiments.slices import compare_slices
from coverfuse.io import writing
from coverfuse.io.pairs import Columns, is_nested
from coverfuse.io.tables import Source, as_path
from coverfuse.runtime.config import (
    Folder,
    Names,
    as_list,
    documents_options,
)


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
    include_seen: bool = False,
    columns: Columns | None = None,
    distance: Names = (),
    similarity: Names = (),
    output: Folder | None = None,
) -> pd.DataFrame:
    """Measure runs, and test each against the first.

    Args:
        runs: A run, a list of them, or a dict of them by name. A run is a file, a DataFrame, an array or a nested
            dict ``{query: {candidate: score}}``.
        tracks: Anything that ``load_tracks`` takes. Their works are the labels, unless there are ``qrels``.
        queries: The queries, if they are not among the tracks.
        qrels: Labelled pairs, in the same forms as a run. With neither, the runs' own label column is used.
        subset: A protocol, such as "lists" or "vocal".
        relevant_from: The lowest graded label that means a cover.
        by: Columns of the tracks to slice by.
        k: The depth of recall.
        include_seen: Keep the queries whose works a model was trained on.
        {options}
        output: A table to write: .md, .tex, .json or .csv.

    Returns:
        A row for each run: MAP with its interval, MR1, MRR, P@1, P@10, MAP@10, recall and nDCG.

    Example:
        >>> coverfuse.evaluate({"q": {"a": 0.9, "b": 0.2}}, qrels={"q": {"a": 1}})["map"]
    """
    named = dict(runs) if isinstance(runs, Mapping) and not is_nested(runs) else _named(as_list(runs))
    writing.check_output(output, writing.REPORTS, tracks, queries, qrels, *named.values())
    evaluation = read_evaluation(
        named, tracks, queries=queries, qrels=qrels, subset=subset, relevant_from=relevant_from, columns=columns
    )
    systems, left_out = evaluation.measure(Stated(as_list(distance), as_list(similarity)), k, include_seen=include_seen)
    result = compare_slices(systems, evaluation.labels.works, evaluation.tracks, as_list(by))
    result["seen_in_training"] = left_out
    writing.write(result, output, writing.REPORTS)
    return result


def _named(runs: list[Source]) -> dict[str, Source]:
    named: dict[str, Source] = {}
    for number, run in enumerate(runs, 1):
        name = str(run) if as_path(run) else f"run {number}"
        named[f"{name} ({number})" if name in named else name] = run
    return named
