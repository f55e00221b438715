"""Which speech models a job uses, and the requests that run them. A model is loaded only when it must run."""

import functools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coverfuse.errors import InputError
from coverfuse.features.collection import (
    NETWORK,
    Arrays,
    Cache,
    Collection,
    Model,
    Recording,
    Request,
    find_model,
    pack_text,
    unpack_text,
)
from coverfuse.models.folders import read_card
from coverfuse.models.hub import BUNDLED

if TYPE_CHECKING:
    from coverfuse.features.listening import Listener
    from coverfuse.features.phonemes.ctc_checkpoint import CtcRecogniser

WHISPER = "openai/whisper-base"
_VERSION = 1  # of the windowing, decoding and cleaning
log = logging.getLogger(__name__)


class Hearing:
    """Shared by ``lyrics`` and ``phonemes``, so that Whisper's encoder runs once for both."""

    def __init__(self, collection: Collection):
        self.collection, self.settings = collection, collection.settings

    @classmethod
    def of(cls, collection: Collection) -> "Hearing":
        return collection.shared.setdefault("hearing", cls(collection))

    @functools.cached_property
    def whisper(self) -> Model:
        own_head = self.settings.models.get("phonemes")
        name = self.settings.whisper or (own_head and read_card(own_head)["whisper"])
        return find_model(name or WHISPER, self.collection.cache)

    @functools.cached_property
    def head(self) -> Model | None:
        """The user's phone head, or the bundled one that was trained on this Whisper's encoder."""
        own = self.settings.models.get("phonemes")
        if head := fitting_head(self.whisper, self.collection.cache, own):
            return head
        if own:
            raise InputError(
                f"the phone head {own} was trained on {read_card(own)['whisper']}, not {self.whisper.name}"
            )
        log.info("no phone head fits %s, so phones come from its transcript", self.whisper.name)
        return None

    def transcripts(self, modality: str, rows: np.ndarray) -> list[Request]:
        """The request for the ``transcript`` of these rows."""
        if not rows.any():
            return []
        self.collection.models[f"{modality}.whisper"] = self.whisper
        return [Request("transcript", self._versions(), rows, self._ears().transcript, hint="language")]

    def phones(self, rows: np.ndarray) -> list[Request]:
        """The request for ``phones``: from the user's recogniser, else the head, else by way of a transcript."""
        if rows.any() and self.settings.recogniser:
            model = self.collection.use_model("phonemes.recogniser", self.settings.recogniser)
            versions = [model.digest, *self._versions()]
            return [Request("phones", versions, rows, self._ears(model).phones, hint="language")]
        if rows.any() and self.head:
            self.collection.models["phonemes.recogniser"] = self.head
            return [Request("phones", self._versions(), rows, self._ears().phones)]
        return self.transcripts("phonemes", rows)

    def _versions(self) -> list[object]:
        return [_VERSION, self.whisper.digest, self.head and self.head.digest]

    def _ears(self, recogniser: Model | None = None) -> "Ears":
        return Ears(self.whisper, self.head, recogniser, self.settings.device)


@dataclass(frozen=True)
class Ears:
    """The models that hear a recording. Each process loads them once, when it first needs them."""

    whisper: Model
    head: Model | None
    recogniser: Model | None
    device: str

    def transcript(self, recording: Recording) -> Arrays:
        return self._hear(recording)["transcript"]

    def phones(self, recording: Recording) -> Arrays:
        if self.recogniser is None:
            return self._hear(recording)["phones"]
        samples, singing = recording.samples, self._hear(recording)["phones"]["singing"] if self.head else None
        with NETWORK:
            return _recogniser(self.recogniser, self.device).recognise(
                samples, singing, recording.track.get("language")
            )

    def _hear(self, recording: Recording) -> dict[str, Arrays]:
        if "heard" not in recording.shared:
            samples, words = recording.samples, "transcript" in recording.wanted
            with NETWORK:
                listener = _listener(self.whisper, self.head, self.device)
                heard = listener.listen(samples, words=words, language=recording.track.get("language"))
            recording.shared["heard"] = heard
        return recording.shared["heard"]


@functools.lru_cache(maxsize=1)
def _listener(whisper: Model, head: Model | None, device: str) -> "Listener":
    from coverfuse.features.listening import Listener

    return Listener(whisper.local_path(), head.path if head else None, device)


@functools.lru_cache(maxsize=1)
def _recogniser(model: Model, device: str) -> "CtcRecogniser":
    from coverfuse.features.phonemes.ctc_checkpoint import CtcRecogniser

    return CtcRecogniser(model.local_path(), device)


def fitting_head(whisper: Model, cache: Cache, folder: Path | None = None) -> Model | None:
    """The head in ``folder``, or else a bundled one, if it was trained on this Whisper's encoder."""
    encoder = encoder_fingerprint(whisper, cache)
    folders = [folder] if folder else sorted(BUNDLED.glob("phones-*"))
    return next((find_model(head, cache) for head in folders if read_card(head)["encoder"] == encoder), None)


def encoder_fingerprint(whisper: Model, cache: Cache) -> str:
    """Tells Whisper encoders apart, and is the same for one encoder in any file format."""
    if (known := cache.get("whisper-encoder", whisper.digest)) is None:
        from coverfuse.models.whisper_files import fingerprint

        cache.put("whisper-encoder", whisper.digest, known := {"text": pack_text(fingerprint(whisper.path))})
    return unpack_text(known["text"])


def may_have_singing(collection: Collection) -> np.ndarray:
    """False for the tracks that the user marked as instrumental."""
    return np.array(collection.text("instrumental")) != "True"
