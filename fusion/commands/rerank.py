"""``rerank``: from another system's lists to a run."""

import pandas as pd

from coverfuse.data.inputs import Inputs, read_inputs
from coverfuse.io import writing
from coverfuse.io.schema import SIDES
from coverfuse.io.tables import Columns, Source
from coverfuse.pipeline import Pipeline
from coverfuse.retrieval.rankers import RankerChoice
from coverfuse.retrieval.runs import Listing, Top
from coverfuse.runtime.config import (
    Folder,
    Folders,
    Modalities,
    Names,
    Scores,
    config_from,
    documents_options,
)


@documents_options
def rerank(
    candidates: Source,
    *,
    tracks: Source | None = None,
    queries: Source | None = None,
    ranker: RankerChoice = None,
    top: Top = "all",
    explain: bool = False,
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
) -> pd.DataFrame:
    """Rank exactly the pairs that another system listed, by its scores, by others' and by the tracks.

    Args:
        candidates: Its lists, matrix or embeddings: a file, a folder, a DataFrame, an array, a nested dict of
            scores, or a dict of embeddings by id.
        tracks: Anything that ``load_tracks`` takes. Our modalities then join in.
        queries: The queries, if they are not among the tracks.
        ranker: A ``Ranker``, its folder, or "untrained" for training-free fusion.
        top: How many candidates to keep for each query, or "all". A matrix or embeddings list this many.
        explain: Add each modality's share of the score.
        output: A file to write the run to.
        {options}

    Returns:
        The run. A label and a work column are passed on, so that ``evaluate`` needs nothing else.

    Example:
        >>> run = coverfuse.rerank({"00": {"01": 0.4, "05": 0.6}}, tracks="demo/tracks.csv")
    """
    writing.check_output(output, writing.RUNS, locals())
    config = config_from(locals())
    depth = Listing.parse(top).top
    pipeline = Pipeline(config, ranker)
    inputs = read_inputs(config, tracks, queries=queries, candidates=candidates)
    run = pipeline.rank(pipeline.extract(inputs, depth=depth), top=top, explain=explain)
    run = _with_labels(run, inputs) if inputs.labelled_lists else run
    writing.write(run, output, writing.RUNS)
    return run


def _with_labels(run: pd.DataFrame, inputs: Inputs) -> pd.DataFrame:
    """Add the lists' labels and works to the run. A pair that is listed twice gets its highest label."""
    labels = pd.concat(pairs.cells.filter([*SIDES, "label", "work"]) for pairs in inputs.labelled_lists)
    labels = labels.assign(**{side: inputs.tracks["id"].array.take(labels[side].to_numpy()) for side in SIDES})
    highest = labels.sort_values("label", ascending=False).drop_duplicates(list(SIDES))
    labelled = run.merge(highest, how="left", on=list(SIDES))
    labelled.attrs = run.attrs
    return labelled
