"""Which speech models a pipeline uses, and the requests that run them. A model is loaded only when it must run."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays, pack_text, unpack_text
from coverfuse.features.collection import Collection, Recording, Request
from coverfuse.features.resources import BUNDLED_PREFIX, NETWORK, Cache, Model, Resources
from coverfuse.models.folders import read_card
from coverfuse.models.hub import BUNDLED, WHISPER

if TYPE_CHECKING:
    from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser
    from coverfuse.features.speech.recogniser import Heard, WhisperRecogniser

_LOADING = threading.Lock()
_VERSION = 3  # of the windowing, decoding and cleaning
_CTC_VERSION = 2  # of how a user's recogniser is run


@dataclass(frozen=True)
class SpeechModels:
    """Shared by ``lyrics`` and ``phonemes``, so that Whisper's encoder runs once for both."""

    whisper: Model
    head: Model | None
    ctc: Model | None  # the user's own recogniser of phones
    device: str

    def transcript_request(self, rows: np.ndarray) -> Request:
        return Request("transcript", self._versions(), rows, self._hear, hint="language", finish=self._transcripts)

    def phones_request(self, rows: np.ndarray) -> Request:
        """``phones`` from the user's recogniser, else from the head, else a ``transcript`` to pronounce."""
        if self.ctc:
            return Request(
                "phones", [_CTC_VERSION, self.ctc.digest, *self._versions()], rows, self._phones, hint="language"
            )
        if self.head:
            return Request("phones", self._versions(), rows, self._phones)
        return self.transcript_request(rows)

    def _versions(self) -> list[object]:
        return [_VERSION, self.whisper.weights_digest, self.head and self.head.digest]

    def recogniser(self) -> "WhisperRecogniser":
        with _LOADING:
            return _whisper_recogniser(self.whisper, self.head, self.device)

    def _transcripts(self, tracks: list["Heard"]) -> list[Arrays]:
        return self.recogniser().transcripts(tracks)

    def _phones(self, recording: Recording) -> Arrays:
        if self.ctc is None:
            return self._hear(recording).phones
        singing = self._hear(recording).phones["singing"] if self.head else None
        with NETWORK:
            recogniser = _ctc_recogniser(self.ctc, self.device)
            return recogniser.recognise(recording.samples, singing, recording.track.get("language"))

    def _hear(self, recording: Recording) -> "Heard":
        if "heard" not in recording.shared:
            samples, words = recording.samples, "transcript" in recording.wanted
            language = recording.track.get("language")
            recording.shared["heard"] = self.recogniser().listen(
                samples, words=words, language=language, progress=recording.progress
            )
        return recording.shared["heard"]


def speech_models(resources: Resources) -> SpeechModels:
    """The models that the settings choose."""
    settings = resources.settings
    own_head = settings.models.get("phonemes")
    trained_on = read_card(own_head)["whisper"] if own_head else None
    whisper = resources.find_model(settings.whisper or trained_on or WHISPER)
    head = fitting_head(whisper, resources, own_head)
    if own_head and not head:
        raise InputError(f"the phone head {own_head} was trained on {trained_on}, not {whisper.name}")
    ctc = resources.find_model(settings.recogniser) if settings.recogniser else None
    return SpeechModels(whisper, head, ctc, settings.device)


def fitting_head(whisper: Model, resources: Resources, folder: Path | None = None) -> Model | None:
    """The head in ``folder``, or else a bundled one, if it was trained on this Whisper's encoder."""
    encoder = encoder_fingerprint(whisper, resources.cache)
    names = [str(folder)] if folder else [BUNDLED_PREFIX + head.name for head in sorted(BUNDLED.glob("phones-*"))]
    return next((head for head in map(resources.find_model, names) if head.card["encoder"] == encoder), None)


def encoder_fingerprint(whisper: Model, cache: Cache) -> str:
    """Tells Whisper encoders apart, and is the same for one encoder in any file format."""
    if (known := cache.get("whisper-encoder", whisper.weights_digest)) is None:
        from coverfuse.models.whisper.files import fingerprint

        known = {"text": pack_text(fingerprint(whisper.path))}
        cache.put("whisper-encoder", whisper.weights_digest, known)
    return unpack_text(known["text"])


def may_have_singing(collection: Collection) -> np.ndarray:
    """False for the tracks that the user marked as instrumental."""
    return np.array(collection.text("instrumental")) != "True"


@functools.lru_cache(maxsize=1)
def _whisper_recogniser(whisper: Model, head: Model | None, device: str) -> "WhisperRecogniser":
    from coverfuse.features.speech.recogniser import WhisperRecogniser

    return WhisperRecogniser(whisper.local_path(), head.local_path() if head else None, device)


@functools.lru_cache(maxsize=1)
def _ctc_recogniser(model: Model, device: str) -> "CtcRecogniser":
    from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser

    return CtcRecogniser(model, device)
