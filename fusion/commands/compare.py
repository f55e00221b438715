"""``compare``: a verdict on two recordings."""

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.metadata.file_names import named_by_file
from coverfuse.io.schema import features_of
from coverfuse.io.tables import Source, as_path
from coverfuse.io.tracks import load_tracks
from coverfuse.retrieval.pipeline import Pipeline
from coverfuse.retrieval.rankers import RankerChoice
from coverfuse.runtime.config import (
    Folder,
    Folders,
    Modalities,
    config_from,
    documents_options,
)

_SURE = 0.9


@documents_options
def compare(
    first: Source,
    second: Source,
    *,
    ranker: RankerChoice = None,
    modalities: Modalities = None,
    models: Folders = (),
    whisper: Folder | None = None,
    recogniser: Folder | None = None,
    store: Folder | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Whether two recordings are versions of one song. The files' names play no part.

    Args:
        first: An audio file, or a waveform as ``(samples, rate)``.
        second: Another.
        ranker: A ``Ranker``, its folder, or "untrained" for training-free fusion. Default: the bundled one.
        {options}

    Returns:
        A run of one row, with a ``verdict`` and the evidence. Its ``probability`` assumes even odds before listening.

    Example:
        >>> coverfuse.compare("demo/audio/00.flac", "demo/audio/01.flac")["verdict"]
    """
    config = config_from(locals())
    names = [
        str(source) if as_path(source) else f"the {side} waveform"
        for side, source in (("first", first), ("second", second))
    ]
    tracks = pd.concat([load_tracks([first]), load_tracks([second])])
    tracks = tracks.assign(id=["first", "second"], role=["query", "candidate"]).reset_index(drop=True)
    if "title" in tracks:  # whoever asks has named the files for the question, and not for the song
        tracks["title"] = tracks["title"].mask(named_by_file(tracks))
    pipeline = Pipeline(config, ranker)
    run = pipeline.rank(pipeline.extract(tracks, strict=True), explain=True)
    if run[features_of(run)].isna().all(axis=None):
        raise InputError(f"{' and '.join(names)} have no sound, words or titles to compare")
    probability = run["probability"][0]
    verdict = "cover" if probability >= _SURE else "not a cover" if probability <= 1 - _SURE else "unsure"
    return run.drop(columns="rank").assign(query=names[0], candidate=names[1], verdict=verdict)
