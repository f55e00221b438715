"""``group``: sort tracks into works."""

import pandas as pd

from coverfuse.answers import pages
from coverfuse.io import writing
from coverfuse.io.index_folder import is_index
from coverfuse.io.tables import Columns, Source
from coverfuse.io.tracks import load_tracks
from coverfuse.pipeline import Pipeline
from coverfuse.retrieval.rankers import RankerChoice
from coverfuse.runtime.config import Folder, Folders, Modalities, config_from, documents_options


@documents_options
def group(
    tracks: Source,
    *,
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
    """Sort unlabelled tracks into works, and tell copies of one recording from covers.

    Args:
        tracks: Anything that ``load_tracks`` takes. Their works and roles, if they have any, play no part.
        ranker: A ``Ranker``, its folder, or "untrained" for training-free fusion. Default: the bundled one.
        output: A file to write: .html for a page of the groups, or .csv, .tsv, .parquet, .json or .jsonl.
        {options}

    Returns:
        A row for each track: its ``id``; its ``group``, which is the id of the group's first track; the
        ``probability`` that it belongs there; and for a re-encoded or trimmed copy, ``duplicate_of``.

    Example:
        >>> tracks = coverfuse.load_tracks("demo/audio")
        >>> tracks["work"] = coverfuse.group(tracks)["group"]
    """
    writing.check_output(output, [*writing.TABLES, ".html"], locals())
    pipeline = Pipeline(config_from(locals()), ranker)
    if is_index(tracks):
        catalogue = pipeline.open(tracks)
    else:
        unlabelled = load_tracks(tracks, columns=columns).drop(columns=["role", "work"], errors="ignore")
        catalogue = pipeline.extract(unlabelled)
    groups = pipeline.group(catalogue)
    if pages.is_page(output):
        pages.write_groups(output, groups, catalogue)
    else:
        writing.write(groups, output, writing.TABLES)
    return groups
