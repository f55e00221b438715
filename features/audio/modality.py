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
_READING_VERSION = 1  # of how a supplied chroma file is read; part of its key in the store
_CHROMA_VERSION = 2  # of how audio becomes chroma; likewise
_CUTS_PER_BATCH = 32  # how many cut-out spans the encoder takes at once
_MIN_AUDIBLE_FRAMES = 10  # a track with fewer frames of sound cannot be aligned


class Audio(Modality):
    name = "audio"
    columns = ("audio", "chroma")
    features = (*LEARNED, *ALIGNED, XCOVER)
    version = 2
    oldest_version = 1
    add_ons = ("xcover",)
    hears_any_sound = True

    def models(self, collection: Collection) -> dict[str, Model]:
        models = {"encoder": _encoder(collection)}
        folder = collection.settings.models.get("xcover")
        if folder:
            models["xcover"] = collection.find_model(folder)
        return models

    def requests(self, collection: Collection) -> list[Request]:
        requests = chroma_requests(collection)
        folder = collection.settings.models.get("xcover")
        if folder:
            from coverfuse.features.audio.xcover import xcover_request

            requests.append(xcover_request(collection, folder))
        return requests

    def represent(self, collection: Collection) -> Representation:
        chroma = chroma_of(collection)
        return {"chroma": chroma, **_embeddings(collection, chroma), "xcover": collection.parts("xcover", "chunks")}

    def upgrade(self, collection: Collection, version: int) -> Representation:
        """Embed the saved chroma again, since the encoder may have changed."""
        return collection.arrays | _embeddings(collection, collection.array("chroma"))

    def seconds(self, collection: Collection) -> np.ndarray:
        return lengths(collection.array("chroma")) / FRAME_RATE

    def cut(self, collection: Collection, spans: Sequence[tuple[int, float, float]]) -> Representation:
        track_chroma = collection.array("chroma")
        chroma = [_cut_chroma(track_chroma[row], start, end) for row, start, end in spans]
        return {"chroma": chroma, **_unstored_embeddings(collection, chroma)}

    def scorers(self, collection: Collection) -> list[Scorer]:
        if not presence(collection.array("chroma")).any():
            return []
        from coverfuse.features.audio.matching import ChromaAlignment, LearnedMatch
        from coverfuse.features.scorers import MaxMean, with_null_covariates

        chroma = collection.array("chroma")
        learned = LearnedMatch(LEARNED, collection.array("whole"), collection.array("local"), chroma)
        aligned = ChromaAlignment(ALIGNED, chroma, learned.whole)
        return [*with_null_covariates([learned, aligned], lengths(chroma)), MaxMean(XCOVER, collection.array("xcover"))]


def chroma_requests(collection: Collection) -> list[Request]:
    """Request each track's chroma: from the user's chroma file if it has one, and else from its audio."""
    supplied = collection.has("chroma")
    return [
        Request(
            "supplied-chroma",
            _READING_VERSION,
            supplied,
            _read_supplied,
            source="chroma",
            hint="chroma_rate",
            network=False,
        ),
        Request("chroma", _CHROMA_VERSION, collection.has("audio") & ~supplied, _compute, network=False),
    ]


def chroma_of(collection: Collection) -> list[np.ndarray | None]:
    """Return each track's chroma; None if it has none, or too little sound to compare."""
    sources = zip(collection.parts("supplied-chroma", "chroma"), collection.parts("chroma", "chroma"), strict=True)
    return [_if_audible(computed if supplied is None else supplied) for supplied, computed in sources]


def _cut_chroma(chroma: np.ndarray | None, start: float, end: float) -> np.ndarray | None:
    """Return the chroma from ``start`` to ``end`` seconds, if it has enough sound."""
    if chroma is None:
        return None
    return _if_audible(chroma[round(start * FRAME_RATE) : round(end * FRAME_RATE)])


def _if_audible(chroma: np.ndarray | None) -> np.ndarray | None:
    """Return the chroma if enough of its frames have sound, and else None. A silent frame is flat."""
    if chroma is None or np.count_nonzero(np.ptp(chroma, axis=1)) < _MIN_AUDIBLE_FRAMES:
        return None
    return chroma


def _encoder(collection: Collection) -> Model:
    return collection.find_model(collection.settings.models.get("chroma", "bundled:chroma"))


def _embeddings(collection: Collection, chroma: list[np.ndarray | None]) -> Representation:
    """Embed each track's chroma, or read its embeddings from the store."""
    model = _encoder(collection)
    encode = functools.partial(_encode, model, collection.settings.device)
    return _by_name(collection.resources.cached("chroma-encoder", model.digest, chroma, encode))


def _unstored_embeddings(collection: Collection, chroma: list[np.ndarray | None]) -> Representation:
    """Embed each span's chroma without the store. Such embeddings are too quick to make to be worth keeping."""
    encode = functools.partial(_encode, _encoder(collection), collection.settings.device)
    audible = [frames for frames in chroma if frames is not None]
    batches = [audible[start : start + _CUTS_PER_BATCH] for start in range(0, len(audible), _CUTS_PER_BATCH)]
    encoded_batches = list(collection.resources.workers.map(encode, batches, "", network=True))
    encoded = itertools.chain.from_iterable(encoded_batches)
    return _by_name([None if frames is None else next(encoded) for frames in chroma])


def _by_name(embeddings: Sequence[Arrays | None]) -> Representation:
    """Regroup the encoder's results, from a dict for each track to a list for each name."""
    whole = [track["whole"] if track else None for track in embeddings]
    local = [track["local"] if track else None for track in embeddings]
    return {"whole": whole, "local": local}


def _encode(model: Model, device: str, batch: list[np.ndarray]) -> list[Arrays]:
    from coverfuse.models.chroma_encoder import embed

    with NETWORK:
        network = _load_network(model, device)
    with cores.busy():
        return embed(network, batch)


@functools.lru_cache(maxsize=2)
def _load_network(model: Model, device: str) -> "ChromaEncoder":
    from coverfuse.models.chroma_encoder import load_encoder

    return load_encoder(model.local_path(), device)


def _read_supplied(recording: Recording) -> Arrays:
    from coverfuse.features.audio.chroma import read_chroma

    return {"chroma": read_chroma(recording.track["chroma"], recording.track["chroma_rate"])}


def _compute(recording: Recording) -> Arrays:
    from coverfuse.features.audio.chroma import chroma_from_spectrum
    from coverfuse.features.spectrum import spectrum_of

    return {"chroma": chroma_from_spectrum(spectrum_of(recording))}
