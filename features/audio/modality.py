"""The audio modality: tracks to chroma, chroma to embeddings, and both to scorers."""

import functools
import itertools
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from coverfuse.features.arrays import Arrays, Representation, lengths, presence
from coverfuse.features.audio import FRAME_RATE
from coverfuse.features.base import Feature, Modality, Scorer
from coverfuse.features.collection import Collection, Recording, Request
from coverfuse.features.resources import NETWORK, Model
from coverfuse.models import cores

if TYPE_CHECKING:
    from coverfuse.models.chroma_encoder import ChromaEncoder

LEARNED = (Feature("embedding", 1.0), Feature("maxmean", 1.0), Feature("learned_qmax", 3.0))
ALIGNED = (Feature("qmax", 1.5, cost="slow"), Feature("dmax", 0.25, cost="slow"))
XCOVER = Feature("xcover", 2.0)
_READING_VERSION, _CHROMA_VERSION = 1, 2  # of how chroma is read, and of how audio becomes it
_WINDOWS_AT_ONCE = 32
_SHORTEST = 10  # frames with sound; fewer cannot be aligned


class Audio(Modality):
    name = "audio"
    columns = ("audio", "chroma")
    features = (*LEARNED, *ALIGNED, XCOVER)
    version, oldest_version = 2, 1
    add_ons = ("xcover",)
    hears_any_sound = True

    def models(self, collection: Collection) -> dict[str, Model]:
        models = {"encoder": _encoder(collection)}
        if folder := collection.settings.models.get("xcover"):
            models["xcover"] = collection.find_model(folder)
        return models

    def requests(self, collection: Collection) -> list[Request]:
        requests = chroma_requests(collection)
        if folder := collection.settings.models.get("xcover"):
            from coverfuse.features.audio.xcover import xcover_request

            requests.append(xcover_request(collection, folder))
        return requests

    def represent(self, collection: Collection) -> Representation:
        chroma = chroma_of(collection)
        return {"chroma": chroma, **_embeddings(collection, chroma), "xcover": collection.parts("xcover", "chunks")}

    def upgrade(self, collection: Collection, version: int) -> Representation:
        return collection.arrays | _embeddings(collection, collection.array("chroma"))

    def seconds(self, collection: Collection) -> np.ndarray:
        return lengths(collection.array("chroma")) / FRAME_RATE

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        whole = collection.array("chroma")
        frames = [(whole[row], np.s_[round(start * FRAME_RATE) : round(end * FRAME_RATE)]) for row, start, end in spans]
        chroma = [None if own is None else _if_audible(own[span]) for own, span in frames]
        encode = functools.partial(_encode, _encoder(collection), collection.settings.device)
        audible = [own for own in chroma if own is not None]
        batches = [audible[start : start + _WINDOWS_AT_ONCE] for start in range(0, len(audible), _WINDOWS_AT_ONCE)]
        encoded = collection.resources.workers.map(encode, batches, "", network=True)
        results = itertools.chain.from_iterable(list(encoded))  # too quick to make to be worth storing
        tracks = [{} if own is None else next(results) for own in chroma]
        return {"chroma": chroma} | {name: [track.get(name) for track in tracks] for name in ("whole", "local")}

    def scorers(self, collection: Collection) -> list[Scorer]:
        if not presence(collection.array("chroma")).any():
            return []
        from coverfuse.features.audio.matching import ChromaAlignment, LearnedMatch
        from coverfuse.features.scorers import MaxMean, judged_by

        learned = LearnedMatch(LEARNED, *map(collection.array, ("whole", "local", "chroma")))
        aligned = ChromaAlignment(ALIGNED, collection.array("chroma"), learned.whole)
        frames = lengths(collection.array("chroma"))
        return [*judged_by([learned, aligned], frames), MaxMean(XCOVER, collection.array("xcover"))]


def chroma_requests(collection: Collection) -> list[Request]:
    """Chroma from the user's files where there are any, and else from audio."""
    supplied = collection.has("chroma")
    return [
        Request(
            "supplied-chroma", _READING_VERSION, supplied, _read, source="chroma", hint="chroma_rate", network=False
        ),
        Request("chroma", _CHROMA_VERSION, collection.has("audio") & ~supplied, _compute, network=False),
    ]


def chroma_of(collection: Collection) -> list[np.ndarray | None]:
    """Each track's chroma; None if it has none, or too little sound to compare."""
    found = zip(collection.parts("supplied-chroma", "chroma"), collection.parts("chroma", "chroma"), strict=True)
    chroma = [computed if supplied is None else supplied for supplied, computed in found]
    return [None if own is None else _if_audible(own) for own in chroma]


def _if_audible(chroma: np.ndarray) -> np.ndarray | None:
    return chroma if np.count_nonzero(np.ptp(chroma, axis=1)) >= _SHORTEST else None


def _encoder(collection: Collection) -> Model:
    return collection.find_model(collection.settings.models.get("chroma", "bundled:chroma"))


def _embeddings(collection: Collection, chroma: list[np.ndarray | None]) -> Representation:
    model = _encoder(collection)
    encode = functools.partial(_encode, model, collection.settings.device)
    encoded = collection.resources.cached("chroma-encoder", model.digest, chroma, encode)
    return {name: [track[name] if track else None for track in encoded] for name in ("whole", "local")}


def _encode(model: Model, device: str, batch: list[np.ndarray]) -> list[Arrays]:
    from coverfuse.models.chroma_encoder import embed

    with NETWORK:
        network = _network(model, device)
    with cores.busy():
        return embed(network, batch)


@functools.lru_cache(maxsize=2)
def _network(model: Model, device: str) -> "ChromaEncoder":
    from coverfuse.models.chroma_encoder import load_encoder

    return load_encoder(model.local_path(), device)


def _read(recording: Recording) -> Arrays:
    from coverfuse.features.audio.chroma import read_chroma

    return {"chroma": read_chroma(recording.track["chroma"], recording.track["chroma_rate"])}


def _compute(recording: Recording) -> Arrays:
    from coverfuse.features.audio.chroma import chroma_from_spectrum
    from coverfuse.features.spectrum import spectrum_of

    return {"chroma": chroma_from_spectrum(spectrum_of(recording))}
