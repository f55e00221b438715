"""``score``: the candidates table that a ranker works on."""

import numpy as np
import pandas as pd

from coverfuse.data.inputs import read_inputs
from coverfuse.errors import InputError
from coverfuse.io.schema import UNREADABLE
from coverfuse.io.tables import Columns, Source
from coverfuse.pipeline import Pipeline
from coverfuse.retrieval.queries import refuse_unreadable, unreadable
from coverfuse.retrieval.rankers import UNTRAINED
from coverfuse.retrieval.runs import with_ids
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
def score(
    tracks: Source | None = None,
    *,
    queries: Source | None = None,
    candidates: Source | None = None,
    relevant_from: float | None = None,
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
    """Each pair's features, raw and normalised, as ``Ranker.fit`` and ``predict`` take them.

    Args:
        tracks: Anything that ``load_tracks`` takes.
        queries: Other tracks to find the covers of, or a table of some of these tracks' ids.
        candidates: Another system's lists, matrix or embeddings, which then give the pairs.
        relevant_from: The lowest graded label that means a cover.
        {options}

    Returns:
        The candidates table. With labels, ``cover`` says whether the pair is one, and ``work`` is the query's.

    Example:
        >>> table = coverfuse.score("demo/tracks.csv", modalities="audio")
    """
    config = config_from(locals())
    inputs = read_inputs(
        config, tracks, queries=queries, candidates=candidates, relevant_from=relevant_from, needs_labels=True
    )
    pipeline = Pipeline(config, UNTRAINED)
    catalogue = pipeline.extract(inputs)
    query_rows = catalogue.extracted.queries()
    causes = unreadable(catalogue, query_rows)
    if not catalogue.systems:
        refuse_unreadable(causes, len(query_rows))
    pairs = pipeline.shortlist(catalogue, query_rows)
    if not len(pairs):
        raise InputError("scoring needs a query and at least one other track to compare it with")
    table = pd.concat(pipeline.score(catalogue, pairs), ignore_index=True)
    if inputs.labels:
        table = table.copy().assign(cover=inputs.labels.relevant(pairs), work=inputs.labels.works[pairs.queries])
    table = with_ids(table, catalogue, np.argsort(inputs.tracks.index))
    table.attrs[UNREADABLE] = causes
    return table
