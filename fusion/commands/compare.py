"""``compare``: a verdict on two recordings."""

import pandas as pd

from coverfuse.answers import pages
from coverfuse.answers.evidence import explain
from coverfuse.errors import InputError
from coverfuse.features.metadata.file_names import named_by_file
from coverfuse.io import writing
from coverfuse.io.schema import features_of
from coverfuse.io.tables import Source, as_path
from coverfuse.io.tracks import load_tracks
from coverfuse.pipeline import Pipeline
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
    output: Folder | None = None,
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
        output: An .html page to write, with the alignment pictured and the passages playable.
        {options}

    Returns:
        A run of one row, whose ``probability`` assumes even odds before listening. It has a ``verdict``, the matching
        ``passages``, the ``words`` that both sing, the ``semitones`` by which the second is higher, and the second's
        ``tempo`` as a multiple of the first's.

    Example:
        >>> coverfuse.compare("demo/audio/00.flac", "demo/audio/01.flac")["verdict"]
    """
    writing.check_output(output, [".html"], locals())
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
    catalogue = pipeline.extract(tracks, strict=True)
    run = pipeline.rank(catalogue, explain=True)
    if run[features_of(run)].isna().all(axis=None):
        raise InputError(f"{' and '.join(names)} have no sound, words or titles to compare")
    probability = run["probability"][0]
    verdict = "cover" if probability >= _SURE else "not a cover" if probability <= 1 - _SURE else "unsure"
    rows = (0, 1) if catalogue.offered[1] else (1, 0)
    evidence = pd.DataFrame([explain(catalogue, *rows, doubted=probability < 0.5)])
    run = run.drop(columns="rank").assign(query=names[0], candidate=names[1], verdict=verdict).join(evidence)
    if output is not None:
        pages.write_evidence(output, run.iloc[0].to_dict(), catalogue, rows)
    return run
