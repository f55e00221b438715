"""``finetune melody``: the melody encoder, from recordings or MIDI files with works."""

import itertools
from collections.abc import Sequence
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.data.provenance import training_record
from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays, digest, presence
from coverfuse.features.collection import Recording, Request
from coverfuse.features.melody.hearing import hear, in_tune
from coverfuse.features.melody.matching import tune_similarities
from coverfuse.features.midi import is_midi
from coverfuse.features.midi.score import read_score
from coverfuse.features.spectrum import frames_of_span, spectrum_of
from coverfuse.finetuning.melody_examples.batches import draw_batch
from coverfuse.finetuning.melody_examples.recordings import Recordings, Track
from coverfuse.finetuning.melody_examples.songs import lead_shares, song_of
from coverfuse.finetuning.saving import resumable_schedule, save_model
from coverfuse.finetuning.works import (
    before_and_after,
    labelled_collection,
    mean_average_precision,
    split_works,
    with_extracted,
)
from coverfuse.io.tables import Source
from coverfuse.models.folders import read_card, save_weights
from coverfuse.models.melody_encoder import load_encoder
from coverfuse.models.training.melody import train_melody_encoder
from coverfuse.runtime.config import Config

_EXAMPLE_VERSION = 1
_PARTNERS = 4  # each track is aligned with this many later versions of its work
_MOST_VALIDATED = 100  # tracks, which are aligned all against all at each check
_MOST_VALIDATED_VERSIONS = 5


def finetune(
    data: Source,
    output: Path,
    config: Config,
    *,
    steps: int = 1000,
    base: str | Path | None = None,
    learning_rate: float = 5e-4,
) -> pd.DataFrame:
    """Train on passages that the base model can align. Returns the MAP on held-out works, before and after."""
    tracks, collection = labelled_collection(data, config)
    request = Request("melody-example", _EXAMPLE_VERSION, collection.has("audio"), training_arrays, network=False)
    answered = with_extracted(collection, [request])
    examples = {row: Track(**arrays) for row, arrays in enumerate(answered.results(request.name)) if arrays}
    training, held_out = split_works(tracks["work"], presence(answered.parts(request.name, "spectrum")))
    works = tracks["work"].to_numpy(str)
    validation = _some_versions(tracks["work"].iloc[held_out])

    parent = collection.find_model(base or "bundled:melody")
    encoder = load_encoder(parent.path, config.device)
    recordings = Recordings(encoder, [examples[row] for row in training], version_pairs(works[training]))
    if not recordings.links:
        raise InputError(
            "no two tracks of one work have a passage of tune in common, so there is nothing to learn from"
        )

    def validate() -> float:
        tunes = [hear(encoder, examples[row].spectrum)["frames"] for row in validation]
        return mean_average_precision(tune_similarities(tunes), works[validation])

    spectra = [digest(example.spectrum) for example in examples.values()]
    schedule = resumable_schedule(output, steps, spectra, digest(works), parent.digest)
    runs = parent.card.get("runs", 0)  # each draws other batches than those before it
    history = train_melody_encoder(
        encoder,
        lambda generator: draw_batch(None, recordings, generator),
        validate,
        replace(schedule, checks=5, seed=runs),
        rate=learning_rate,
    )
    record = training_record(tracks.iloc[[*training, *held_out]], ["audio"], collection.resources.cache)
    return save_model(
        output,
        "melody",
        lambda folder: save_weights(encoder, folder),
        about=f"Embeds the tune of a recording in any key. It was trained for {steps} steps.",
        results=before_and_after(history, works[validation]),
        records=[record, read_card(parent.path).get("trained_on", {})],
        design=asdict(encoder.design),
        runs=runs + 1,
    )


def training_arrays(recording: Recording) -> Arrays:
    """The fields of a recording's ``Track``: its tuned spectrum and, for a MIDI file, its lead."""
    spectrum = in_tune(spectrum_of(recording))
    if not is_midi(recording.track["audio"]):
        return {"spectrum": spectrum}
    tune = song_of(read_score(recording.track["audio"])).tune
    start = frames_of_span(recording).start
    return {"spectrum": spectrum, "lead": lead_shares(tune, start + len(spectrum))[start:]}


def version_pairs(works: Sequence[str] | np.ndarray) -> list[tuple[int, int]]:
    """The pairs of positions to align: each with the next few of its work."""
    groups = pd.Series(works).groupby(list(works)).indices.values()
    shifts = range(1, _PARTNERS + 1)
    return [pair for rows, shift in itertools.product(groups, shifts) for pair in zip(rows, rows[shift:], strict=False)]


def _some_versions(works: pd.Series) -> np.ndarray:
    """The rows of a few versions each of as many works as can be validated on."""
    kept = works.groupby(works).head(_MOST_VALIDATED_VERSIONS).sort_values(kind="stable").iloc[:_MOST_VALIDATED]
    return kept.index[kept.duplicated(keep=False)].to_numpy()
