"""``rank`` and ``rerank``: from tracks, or from another system's lists, to a run."""

import logging
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Unpack

import pandas as pd

from coverfuse import runs
from coverfuse.errors import InputError, some
from coverfuse.inputs import Inputs, orient_systems, read_inputs
from coverfuse.io import writing
from coverfuse.io.tables import Source
from coverfuse.io.tracks import is_index, load_tracks
from coverfuse.job import Job
from coverfuse.labels import is_query
from coverfuse.options import Options
from coverfuse.shortlist import DEPTH

if TYPE_CHECKING:
    from coverfuse.ranker import Ranker

Top = int | Literal["all"]
log = logging.getLogger(__name__)


def rank(
    tracks: Source,
    *,
    queries: Source | None = None,
    ranker: "Ranker | str | Path | None" = None,
    top: Top = 100,
    subset: str | None = None,
    precision: float | None = None,
    explain: bool = False,
    output: str | Path | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Rank ``tracks`` as covers of each of ``queries``, or of each other.

    Returns the ``top`` pairs of each query, with ``score``, ``rank``, ``probability`` and every feature.
    ``ranker`` is a trained one, its folder, or "untrained". With ``precision``, only the pairs that are
    sure enough for it are kept. ``explain`` adds each modality's share of the score. For quick queries of a
    large catalogue, give the folder of its ``index`` as ``tracks``.

    >>> run = coverfuse.rank("songs/", queries="humming.mp3", top=10)
    """
    writing.check_output(output, writing.RUNS, tracks, queries, *(options.get("scores") or {}).values())
    cut = read_top(top)
    if precision is not None and not 0 < precision <= 1:
        raise InputError(f"the precision must be above 0 and at most 1, not {precision}")
    depth = cut and max(cut, DEPTH)
    choices: dict[str, Any] = {"top": cut, "explain": explain, "precision": precision}
    if queries is not None and subset is None and is_index(tracks):
        table = load_tracks(queries)
        run = _run_index(Path(str(tracks)).expanduser(), table, ranker, options, depth, choices)
    else:
        inputs = read_inputs(tracks, queries, None, subset, options)
        table, run = inputs.tracks, runs.with_ids(run_inputs(inputs, ranker, options, depth, **choices), inputs.tracks)
    asked = table.loc[is_query(table), "id"].sort_index()
    if precision and len(unanswered := asked[~asked.isin(run["query"])]):
        log.info("none found for %d of %d queries: %s", len(unanswered), len(asked), some(unanswered))
    writing.write(run, output, writing.RUNS)
    return run


def rerank(
    candidates: Source,
    *,
    tracks: Source | None = None,
    queries: Source | None = None,
    ranker: "Ranker | str | Path | None" = None,
    top: Top = "all",
    explain: bool = False,
    output: str | Path | None = None,
    **options: Unpack[Options],
) -> pd.DataFrame:
    """Rank exactly the pairs in ``candidates``, by their own scores, other ``scores`` and the ``tracks``.

    From a matrix or embeddings, the pairs are each query's ``top`` neighbours. A label and a work column
    are passed on, so that ``evaluate`` needs nothing else.

    >>> run = coverfuse.rerank("coverhunter.trec", tracks="tracks.csv")
    """
    writing.check_output(output, writing.RUNS, candidates, tracks, queries, *(options.get("scores") or {}).values())
    cut = read_top(top)
    inputs = read_inputs(tracks, queries, candidates, None, options)
    run = run_inputs(inputs, ranker, options, cut, top=cut, explain=explain)
    if inputs.judged:
        judged = pd.concat(inputs.judged).filter(["query", "candidate", "label", "work"])
        judged = judged.sort_values("label", ascending=False).drop_duplicates(["query", "candidate"])
        run = run.merge(judged, how="left", on=["query", "candidate"])
    run = runs.with_ids(run, inputs.tracks)
    writing.write(run, output, writing.RUNS)
    return run


def run_inputs(
    inputs: Inputs,
    ranker: "Ranker | str | Path | None",
    options: Options,
    depth: int | None,
    *,
    top: int | None,
    explain: bool,
    precision: float | None = None,
) -> pd.DataFrame:
    """The run of these inputs, with rows for ids."""
    chosen = runs.load_ranker(ranker)
    orient_systems(inputs, inputs.plain_labels(), options, chosen.signs_ if chosen else {})
    job = Job(inputs, options, depth=depth, usual=list(chosen.fusion_.weights) if chosen else None)
    return runs.make_run(job, runs.ranker_for(job, chosen or ranker), top=top, explain=explain, precision=precision)


def _run_index(
    folder: Path,
    queries: pd.DataFrame,
    ranker: "Ranker | str | Path | None",
    options: Options,
    depth: int | None,
    choices: dict[str, Any],
) -> pd.DataFrame:
    from coverfuse.indexing.index import open_index
    from coverfuse.indexing.search import query_jobs

    chosen = runs.load_ranker(ranker)
    parts: list[pd.DataFrame] = []
    for job in query_jobs(
        open_index(folder), queries, options, depth, list(chosen.fusion_.weights) if chosen else None
    ):
        if not parts:
            chosen = runs.ranker_for(job, chosen or ranker)
        parts.append(runs.with_ids(runs.make_run(job, chosen, **choices), job.inputs.tracks))
    run = pd.concat(parts)
    return run.iloc[pd.Index(queries["id"]).get_indexer(run["query"]).argsort(kind="stable")].reset_index(drop=True)


def read_top(top: int | str) -> int | None:
    if str(top).lower() == "all":
        return None
    if not str(top).isdecimal() or int(top) < 1:
        raise InputError(f"top must be a number from 1, or 'all', not {top!r}")
    return int(top)
