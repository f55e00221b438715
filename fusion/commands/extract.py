"""``extract``: fill the store, and show what was heard."""

import numpy as np
import pandas as pd

from coverfuse.io import writing
from coverfuse.io.tables import Columns, Source
from coverfuse.pipeline import Pipeline
from coverfuse.retrieval.rankers import UNTRAINED
from coverfuse.runtime.config import (
    Folder,
    Folders,
    Modalities,
    config_from,
    documents_options,
)


@documents_options
def extract(
    tracks: Source,
    *,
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
    """Compute and store what the modalities need of each track. Other commands do this too, as they go.

    Args:
        tracks: Anything that ``load_tracks`` takes.
        output: A file to write the result to: .csv, .tsv, .parquet or .jsonl.
        {options}

    Returns:
        A row for each track: its ``id``, whether each modality has it (``has_audio`` and so on), its ``lyrics`` and
        ``phonemes`` as they are compared, and the ``error`` of a file that was skipped.

    Example:
        >>> coverfuse.extract("demo/audio/00.flac", modalities="phonemes")["phonemes"]
    """
    writing.check_output(output, writing.TABLES, locals())
    config = config_from(locals())
    catalogue = Pipeline(config, UNTRAINED).extract(tracks)
    extracted = catalogue.extracted
    view = catalogue.resident
    table = extracted.tracks[["id"]].copy()
    for modality in catalogue.modalities:
        present = [scorer.present for scorer in view.scorers.get(modality.name, [])]
        table[f"has_{modality.name}"] = np.any(present, axis=0)
    for modality in catalogue.modalities:
        texts = modality.as_text(catalogue.collection(modality.name, view.rows, extracted.tracks))
        if texts:
            table[modality.name] = [text or None for text in texts]
    table["error"] = [extracted.skipped.get(row) for row in range(len(table))]
    table = table.sort_index()
    writing.write(table, output, writing.TABLES)
    return table
