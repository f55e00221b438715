"""``compare``: a verdict on two recordings."""

import pandas as pd

from coverfuse.answers import pages
from coverfuse.answers.evidence import find_evidence
from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.errors import InputError
from coverfuse.features.metadata.file_names import named_by_file
from coverfuse.io import writing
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

_SURE = 0.9  # the probability from which a pair is a cover. Up to 1 less this, it is not one.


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
    names = [_name_of(first, "first"), _name_of(second, "second")]
    tracks = pd.concat([_one_track(first, names[0]), _one_track(second, names[1])])
    tracks = tracks.assign(id=["first", "second"], role=["query", "candidate"]).reset_index(drop=True)
    if "title" in tracks:  # whoever asks has named the files for the question, and not for the song
        tracks["title"] = tracks["title"].mask(named_by_file(tracks))
    pipeline = Pipeline(config, ranker)
    catalogue = pipeline.extract(tracks, strict=True)
    query, candidate = (0, 1) if catalogue.is_candidate[1] else (1, 0)  # the catalogue's rows are shuffled
    _refuse_nothing_in_common(catalogue, {query: names[0], candidate: names[1]})

    run = pipeline.rank(catalogue, explain=True)
    probability = run["probability"][0]
    evidence = find_evidence(catalogue, query, candidate, is_likely=probability >= 0.5)
    run = run.drop(columns="rank").assign(query=names[0], candidate=names[1], verdict=_verdict(probability))
    run = run.join(pd.DataFrame([evidence.columns]))
    if output is not None:
        pages.write_evidence(output, run.iloc[0].to_dict(), evidence.similarity, catalogue, (query, candidate))
    return run


def _name_of(source: Source, side: str) -> str:
    return str(source) if as_path(source) else f"the {side} waveform"


def _one_track(source: Source, name: str) -> pd.DataFrame:
    tracks = load_tracks([source])
    if len(tracks) != 1:
        raise InputError(f"{name} holds {len(tracks)} tracks, and `compare` takes one on each side: use `rank`")
    return tracks


def _verdict(probability: float) -> str:
    if probability >= _SURE:
        return "cover"
    return "not a cover" if probability <= 1 - _SURE else "unsure"


def _refuse_nothing_in_common(catalogue: Catalogue, names: dict[int, str]) -> None:
    """Raise an error that names the cause, if no scorer has both rows. ``names`` is by row."""
    presence = [scorer.present for scorers in catalogue.resident.scorers.values() for scorer in scorers]
    if any(present.all() for present in presence):
        return
    modalities = ", ".join(modality.name for modality in catalogue.modalities)
    empty = [name for row, name in names.items() if not any(present[row] for present in presence)]
    if not empty:
        raise InputError(f"{' and '.join(names.values())} have no modality in common, of {modalities}")
    verb = "has" if len(empty) == 1 else "have"
    raise InputError(f"{' and '.join(empty)} {verb} no sound, words or titles to compare by {modalities}")
