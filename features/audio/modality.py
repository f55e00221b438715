"""Tracks to chroma, chroma to embeddings, and both to the audio scorers."""

import functools

import numpy as np

from coverfuse.features.audio.chroma import SHORTEST, chroma_from_audio, read_chroma
from coverfuse.features.base import Feature, Indexable, Scorer
from coverfuse.features.collection import NETWORK, Arrays, Collection, Model, Recording, Representation, Request
from coverfuse.features.scorers import MaxMean
from coverfuse.models.hub import BUNDLED

_VERSION = 1  # of the chroma recipe


class Audio(Indexable):
    name = "audio"

    def requests(self, collection: Collection) -> list[Request]:
        requests = chroma_requests(collection)
        if folder := collection.settings.models.get("xcover"):
            from coverfuse.features.audio.xcover import xcover_request

            requests.append(xcover_request(collection, folder))
        return requests

    def represent(self, collection: Collection) -> Representation:
        chroma = chroma_of(collection)
        encoded: list[Arrays | None] = [None] * len(chroma)
        if any(track is not None for track in chroma):
            model = collection.use_model("audio.encoder", collection.settings.models.get("chroma", BUNDLED / "chroma"))
            encode = functools.partial(_encode, model, collection.settings.device)
            encoded = collection.cached("chroma-encoder", model.digest, chroma, encode)
        learned = {name: [track[name] if track else None for track in encoded] for name in ("whole", "local")}
        return {"chroma": chroma, **learned, "xcover": collection.parts("xcover", "chunks")}

    def compare(self, tracks: Representation, collection: Collection) -> list[Scorer]:
        if all(track is None for track in tracks["chroma"]):
            return []
        from coverfuse.features.audio.matching import ChromaAlignment, LearnedMatch

        learned = LearnedMatch(tracks["whole"], tracks["local"])
        return [
            learned,
            ChromaAlignment(tracks["chroma"], learned.whole),
            MaxMean(Feature("xcover", 2.0), tracks["xcover"]),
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


def _encode(model: Model, device: str, batch: list[np.ndarray]) -> list[Arrays]:
    from coverfuse.models.chroma_encoder import embed, load_encoder

    with NETWORK:
        return embed(load_encoder(model.path, device), batch)


def _read(recording: Recording) -> Arrays:
    return {"chroma": read_chroma(recording.track["chroma"], recording.track["chroma_rate"])}


def _compute(recording: Recording) -> Arrays:
    return {"chroma": chroma_from_audio(recording.samples)}
