"""Chooses a pipeline's speech models, and makes the requests that run them. A model is loaded only when it must run."""

import functools
import threading
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from coverfuse.errors import InputError
from coverfuse.features.arrays import Arrays, pack_text, unpack_text
from coverfuse.features.collection import Recording, Request
from coverfuse.features.resources import BUNDLED_PREFIX, NETWORK, Cache, Model, Resources
from coverfuse.models.folders import read_card
from coverfuse.models.hub import BUNDLED, WHISPER

if TYPE_CHECKING:
    from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser
    from coverfuse.features.speech.recogniser import Recognition, WhisperRecogniser

_LOADING = threading.Lock()
_VERSION = 3  # of the windowing, decoding and cleaning
_CTC_VERSION = 2  # of how a user's recogniser is run


@dataclass(frozen=True)
class SpeechModels:
    """Shared by ``lyrics`` and ``phonemes``, so that Whisper's encoder runs once for both."""

    whisper: Model
    head: Model | None
    ctc: Model | None  # the user's recogniser of phones
    device: str

    def transcript_request(self, rows: np.ndarray) -> Request:
        """Return the request for the transcripts of these tracks."""
        versions = self._versions()
        return Request("transcript", versions, rows, self._recognition, hint="language", finish=self._transcripts)

    def phones_request(self, rows: np.ndarray) -> Request:
        """Request ``phones`` from the user's recogniser, else from the head, else a ``transcript`` to pronounce."""
        if self.ctc:
            versions = [_CTC_VERSION, self.ctc.digest, *self._versions()]
            return Request("phones", versions, rows, self._phones, hint="language")
        if self.head:
            return Request("phones", self._versions(), rows, self._phones)
        return self.transcript_request(rows)

    def _versions(self) -> list[object]:
        """Return what decides Whisper's results besides the audio. It is part of their key in the store."""
        return [_VERSION, self.whisper.weights_digest, self.head and self.head.digest]

    def recogniser(self) -> "WhisperRecogniser":
        with _LOADING:
            return _whisper_recogniser(self.whisper, self.head, self.device)

    def _transcripts(self, tracks: list["Recognition"]) -> list[Arrays]:
        return self.recogniser().transcripts(tracks)

    def _phones(self, recording: Recording) -> Arrays:
        if self.ctc is None:
            return self._recognition(recording).phones
        singing = self._recognition(recording).phones["singing"] if self.head else None
        with NETWORK:
            recogniser = _ctc_recogniser(self.ctc, self.device)
            return recogniser.recognise(recording.samples, singing, recording.track.get("language"))

    def _recognition(self, recording: Recording) -> "Recognition":
        """Run Whisper on a recording, once for all the requests that need it."""
        if "recognition" not in recording.shared:
            samples = recording.samples  # first, so that an unreadable file loads no model
            recording.shared["recognition"] = self.recogniser().listen(
                samples,
                words="transcript" in recording.wanted,
                language=recording.track.get("language"),
                progress=recording.progress,
            )
        return recording.shared["recognition"]


def speech_models(resources: Resources) -> SpeechModels:
    """Find the models that the settings choose."""
    settings = resources.settings
    head_folder = settings.models.get("phonemes")
    trained_on = read_card(head_folder)["whisper"] if head_folder else None
    whisper = resources.find_model(settings.whisper or trained_on or WHISPER)
    head = fitting_head(whisper, resources, head_folder)
    if head_folder and not head:
        raise InputError(f"the phone head {head_folder} was trained on {trained_on}, not {whisper.name}")
    ctc = resources.find_model(settings.recogniser) if settings.recogniser else None
    return SpeechModels(whisper, head, ctc, settings.device)


def fitting_head(whisper: Model, resources: Resources, folder: Path | None = None) -> Model | None:
    """Return the head in ``folder``, or else a bundled one, if it was trained on this Whisper's encoder."""
    encoder = encoder_fingerprint(whisper, resources.cache)
    names = [str(folder)] if folder else [BUNDLED_PREFIX + head.name for head in sorted(BUNDLED.glob("phones-*"))]
    return next((head for head in map(resources.find_model, names) if head.card["encoder"] == encoder), None)


def encoder_fingerprint(whisper: Model, cache: Cache) -> str:
    """Return a hash that tells Whisper encoders apart, and is the same for one encoder in any file format."""
    entry = cache.get("whisper-encoder", whisper.weights_digest)
    if entry is None:
        from coverfuse.models.whisper.files import fingerprint

        entry = {"text": pack_text(fingerprint(whisper.path))}
        cache.put("whisper-encoder", whisper.weights_digest, entry)
    return unpack_text(entry["text"])


@functools.lru_cache(maxsize=1)
def _whisper_recogniser(whisper: Model, head: Model | None, device: str) -> "WhisperRecogniser":
    from coverfuse.features.speech.recogniser import WhisperRecogniser

    return WhisperRecogniser(whisper.local_path(), head.local_path() if head else None, device)


@functools.lru_cache(maxsize=1)
def _ctc_recogniser(model: Model, device: str) -> "CtcRecogniser":
    from coverfuse.features.speech.ctc_checkpoint import CtcRecogniser

    return CtcRecogniser(model, device)
