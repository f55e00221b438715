"""``rank``: from tracks to a run."""

import pandas as pd

from coverfuse.data.inputs import read_inputs
from coverfuse.io import writing
from coverfuse.io.index_folder import is_index
from coverfuse.io.tables import Columns, Source
from coverfuse.pipeline import Pipeline
from coverfuse.retrieval.rankers import RankerChoice
from coverfuse.retrieval.runs import Listing, Top
from coverfuse.retrieval.shortlist import depth_for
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
def rank(
    tracks: Source,
    *,
    queries: Source | None = None,
    ranker: RankerChoice = None,
    top: Top = 100,
    subset: str | None = None,
    precision: float | None = None,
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
    """Rank tracks as covers of each query, or of each other.

    Args:
        tracks: Anything that ``load_tracks`` takes. For quick queries of a large catalogue, the folder of its index.
        queries: Other tracks to find the covers of, or a table of some of these tracks' ids.
        ranker: A ``Ranker``, its folder, or "untrained" for training-free fusion. Default: the bundled one.
        top: How many candidates to keep for each query, or "all".
        subset: A protocol, such as "lists" or "vocal".
        precision: Keep only the pairs that are sure enough for this precision.
        explain: Add each modality's share of the score.
        output: A file to write the run to: .csv, .tsv, .parquet, .jsonl, .trec or .mirex.
        {options}

    Returns:
        The run: each query's best pairs, with ``score``, ``rank``, ``probability`` and every feature.

    Example:
        >>> run = coverfuse.rank("demo/tracks.csv", queries="demo/audio/00.flac", top=10)
    """
    writing.check_output(output, writing.RUNS, locals())
    config = config_from(locals())
    depth = depth_for(Listing.parse(top, precision).top)
    pipeline = Pipeline(config, ranker)
    # With a subset, or with other scores or models for its own tracks, an index is read as a table of tracks.
    if is_index(tracks) and subset is None and (queries is not None or not (scores or models)):
        catalogue = pipeline.open(tracks)
    else:
        inputs = read_inputs(config, tracks, queries=queries, subset=subset)
        catalogue = pipeline.extract(inputs, depth=depth)
        queries = None  # they are among the catalogue's tracks now
    run = pipeline.rank(catalogue, queries, top=top, precision=precision, explain=explain)
    writing.write(run, output, writing.RUNS)
    return run
