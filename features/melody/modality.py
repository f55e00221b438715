"""The melody modality: recordings and MIDI files to the encoder's view of their tune, and that to scorers."""

import functools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from coverfuse.features.arrays import Arrays, Representation, lengths, presence
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Recording, Request
from coverfuse.features.resources import NETWORK, Model

if TYPE_CHECKING:
    from coverfuse.models.melody_encoder import MelodyEncoder

NGRAMS = Feature("ngrams", 0.5)
CONTOUR = Feature("contour", 1.5)
ALIGNMENT = Feature("alignment", 3.0, cost="slow")
_HEARING_VERSION = 1  # of how a file becomes the encoder's input, and its output becomes arrays
Tracks = Sequence[np.ndarray | None]


class Melody(Modality):
    name = "melody"
    columns = ("audio",)
    features = (NGRAMS, CONTOUR, ALIGNMENT)

    def models(self, collection: Collection) -> dict[str, Model]:
        return {"encoder": _encoder(collection)}

    def requests(self, collection: Collection) -> list[Request]:
        model = _encoder(collection)
        extract = functools.partial(_hear, model, collection.settings.device)
        return [Request("melody", [_HEARING_VERSION, model.digest], collection.has("audio"), extract)]

    def represent(self, collection: Collection) -> Representation:
        return _tunes(collection.parts("melody", "frames"), collection.parts("melody", "lead"))

    def seconds(self, collection: Collection) -> np.ndarray:
        from coverfuse.features.cqt import SPECTRUM_RATE

        return lengths(collection.array("lead")) / SPECTRUM_RATE

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        from coverfuse.features.cqt import SPECTRUM_RATE

        def pieces(tracks: Tracks) -> Tracks:
            return [
                None
                if (track := tracks[row]) is None
                else track[round(start * SPECTRUM_RATE) : round(end * SPECTRUM_RATE)]
                for row, start, end in spans
            ]

        return _tunes(pieces(collection.array("frames")), pieces(collection.array("lead")))

    def scorers(self, collection: Collection) -> list[Scorer]:
        leads = collection.array("lead")
        if not presence(leads).any():
            return []
        from coverfuse.features.melody.contour import ContourMatch
        from coverfuse.features.melody.hearing import REST
        from coverfuse.features.melody.matching import TuneAlignment
        from coverfuse.features.melody.notes import intervals_of
        from coverfuse.features.scorers import Composition, TfIdf, with_null_covariates

        scorers = [
            TfIdf(NGRAMS, collection.array("bag")),
            ContourMatch(CONTOUR, leads),
            TuneAlignment(ALIGNMENT, collection.array("frames")),
        ]
        sounding_frames = np.array([0 if lead is None else np.count_nonzero(lead != REST) for lead in leads])
        intervals = [None if lead is None else intervals_of(lead) for lead in leads]
        return with_null_covariates(scorers, sounding_frames, Composition(intervals, 12))


def _tunes(frames: Tracks, leads: Tracks) -> Representation:
    """The arrays of the tracks that have a tune."""
    from coverfuse.features.melody.notes import has_tune, interval_ngrams

    tunes = [lead if lead is not None and has_tune(lead) else None for lead in leads]
    return {
        "frames": [None if tune is None else track for tune, track in zip(tunes, frames, strict=True)],
        "lead": tunes,
        "bag": [None if tune is None else interval_ngrams(tune) for tune in tunes],
    }


def _encoder(collection: Collection) -> Model:
    return collection.find_model(collection.settings.models.get("melody", "bundled:melody"))


def _hear(model: Model, device: str, recording: Recording) -> Arrays:
    from coverfuse.features.melody.hearing import hear
    from coverfuse.features.spectrum import spectrum_of

    spectrum = spectrum_of(recording)
    with NETWORK:
        network = _network(model, device)
    return hear(network, spectrum)


@functools.lru_cache(maxsize=2)
def _network(model: Model, device: str) -> "MelodyEncoder":
    from coverfuse.models.melody_encoder import load_encoder

    return load_encoder(model.local_path(), device)
