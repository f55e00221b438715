"""``scan``: which works a long recording holds, and where."""

import pandas as pd

from coverfuse.answers import pages
from coverfuse.data.queries import read_queries
from coverfuse.io import writing
from coverfuse.io.tables import Columns, Source
from coverfuse.pipeline import Pipeline
from coverfuse.retrieval.rankers import RankerChoice
from coverfuse.runtime.config import Folder, Folders, Modalities, config_from, documents_options


@documents_options
def scan(
    tracks: Source,
    *,
    queries: Source,
    ranker: RankerChoice = None,
    output: Folder | None = None,
    modalities: Modalities = None,
    columns: Columns | None = None,
    models: Folders = (),
    whisper: Folder | None = None,
    recogniser: Folder | None = None,
    store: Folder | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Find a catalogue's works in a live set, a medley, a broadcast or a video. Other sound gives nothing.

    Args:
        tracks: The catalogue: anything that ``load_tracks`` takes, or the folder of its index.
        queries: The recordings to scan.
        ranker: A ``Ranker``, its folder, or "untrained" for training-free fusion. Default: the bundled one.
        output: A file to write: .html for a page with a timeline, or .csv, .tsv, .parquet, .json or .jsonl.
        {options}

    Returns:
        A row for each performance: the ``query``, the ``candidate`` that is the closest version, the seconds
        ``start``, ``end``, ``candidate_start`` and ``candidate_end``, and the ``probability``.

    Example:
        >>> coverfuse.scan("demo/tracks.csv", queries="demo/medley.flac")
    """
    writing.check_output(output, [*writing.TABLES, ".html"], locals())
    config = config_from(locals())
    pipeline = Pipeline(config, ranker)
    recordings = read_queries(queries, columns)
    catalogue = pipeline.open(tracks, in_time=True)
    lines = pipeline.scan(catalogue, recordings)
    if pages.is_page(output):
        pages.write_timeline(output, lines, recordings, catalogue)
    else:
        writing.write(lines, output, writing.TABLES)
    return lines
