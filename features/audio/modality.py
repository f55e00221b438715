"""Tracks to chroma, chroma to embeddings, and both to the audio scorer."""

import numpy as np

from coverfuse.features.audio.chroma import SHORTEST, chroma_from_audio, read_chroma
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Arrays, Collection, Recording, Request
from coverfuse.features.scorers import MaxMean
from coverfuse.models.hub import BUNDLED

_VERSION = 1  # of the chroma recipe


class Audio(Modality):
    name = "audio"

    def requests(self, collection: Collection) -> list[Request]:
        requests = chroma_requests(collection)
        if folder := collection.settings.models.get("xcover"):
            from coverfuse.features.audio.xcover import xcover_request

            requests.append(xcover_request(collection, folder))
        return requests

    def scorers(self, collection: Collection) -> list[Scorer]:
        chroma = chroma_of(collection)
        if all(track is None for track in chroma):
            return []
        from coverfuse.features.audio.matching import AudioScorer

        folder = collection.settings.models.get("chroma", BUNDLED / "chroma")
        model = collection.use_model("audio.encoder", folder)

        def encode(batch: list[np.ndarray]) -> list[Arrays]:
            from coverfuse.models.chroma_encoder import embed, load_encoder

            return embed(load_encoder(model.path, collection.settings.device), batch)

        chunks = [result["chunks"] if result else None for result in collection.results("xcover")]
        return [
            AudioScorer(chroma, collection.cached("chroma-encoder", model.digest, chroma, encode)),
            MaxMean(Feature("xcover", 2.0), chunks),
        ]


def chroma_requests(collection: Collection) -> list[Request]:
    """Chroma from the user's files where there are any, and else from audio."""
    supplied = collection.has("chroma")
    return [
        Request("supplied-chroma", _VERSION, supplied, _read, source="chroma", hint="chroma_rate"),
        Request("chroma", _VERSION, collection.has("audio") & ~supplied, _compute),
    ]


def chroma_of(collection: Collection) -> list[np.ndarray | None]:
    """Each track's chroma; None if it has none, or too little sound to compare."""
    found = zip(collection.results("supplied-chroma"), collection.results("chroma"), strict=True)
    chroma = [(supplied or computed or {}).get("chroma") for supplied, computed in found]
    return [c if c is not None and np.count_nonzero(np.ptp(c, axis=1)) >= SHORTEST else None for c in chroma]


def _read(recording: Recording) -> Arrays:
    return {"chroma": read_chroma(recording.track["chroma"], recording.track["chroma_rate"])}


def _compute(recording: Recording) -> Arrays:
    return {"chroma": chroma_from_audio(recording.samples)}
