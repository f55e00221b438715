"""``extract``: fill the store, and show what was heard."""

from pathlib import Path
from typing import Unpack

import pandas as pd

from coverfuse.inputs import read_inputs
from coverfuse.io import writing
from coverfuse.io.tables import Source
from coverfuse.job import Job
from coverfuse.options import Options


def extract(tracks: Source, *, output: str | Path | None = None, **options: Unpack[Options]) -> pd.DataFrame:
    """Compute and store what the modalities need of each track. Other commands do this too, as they go.

    Returns a row for each track: its ``id``, whether each modality has it (``has_audio`` and so on), its
    ``lyrics`` and ``phonemes`` as they are compared, and the ``error`` of a file that was skipped.

    >>> coverfuse.extract("songs/", modalities="phonemes")["phonemes"]
    """
    writing.check_output(output, writing.TRACKS, tracks)
    inputs = read_inputs(tracks, None, None, None, options | {"scores": None})
    job = Job(inputs, options)
    table = inputs.tracks[["id"]].copy()
    for modality in job.modalities:
        scorers = job.scorers.get(modality.name, [])
        table[f"has_{modality.name}"] = [any(s.present[row] for s in scorers) for row in range(len(table))]
    for modality in job.modalities:
        if (texts := modality.as_text(job.collection)) is not None:
            table[modality.name] = [text or None for text in texts]
    table["error"] = [job.skipped.get(row) for row in range(len(table))]
    table = table.sort_index()
    writing.write(table, output, writing.TRACKS)
    return table
