"""``compare``: a verdict on two recordings."""

import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Unpack

import pandas as pd

from coverfuse.commands.rank import run_inputs
from coverfuse.errors import InputError, SkippedFileWarning
from coverfuse.inputs import read_inputs
from coverfuse.io.audio_folders import read_audio_files
from coverfuse.options import Options

if TYPE_CHECKING:
    from coverfuse.ranker import Ranker

_SURE = 0.9


def compare(
    first: str | Path, second: str | Path, *, ranker: "Ranker | str | Path | None" = None, **options: Unpack[Options]
) -> pd.DataFrame:
    """Whether two audio files are versions of one song: a run of one row, with a ``verdict`` and the evidence.

    The ``probability`` assumes even odds before listening.

    >>> coverfuse.compare("original.mp3", "suspect.m4a")["verdict"]
    """
    tracks = pd.concat([read_audio_files([file], file.parent) for file in (Path(first), Path(second))])
    tracks = tracks.assign(id=["first", "second"], role=["query", "candidate"])
    inputs = read_inputs(tracks, None, None, None, options)
    try:
        with warnings.catch_warnings(action="error", category=SkippedFileWarning):  # there is no going on without one
            run = run_inputs(inputs, ranker, options, None, top=None, explain=True)
    except SkippedFileWarning as skipped:
        raise InputError(str(skipped).removeprefix("skipped ")) from skipped
    if run.filter(like=".").isna().all(axis=None):
        raise InputError(f"{first} and {second} have no sound, words or titles to compare")
    probability = run["probability"][0] if "probability" in run else 0.5
    verdict = "cover" if probability >= _SURE else "not a cover" if probability <= 1 - _SURE else "unsure"
    return run.drop(columns="rank").assign(query=str(first), candidate=str(second), verdict=verdict)
