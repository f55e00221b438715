"""One pass of Whisper's encoder over a recording, for its phones, its transcript and its lyric embeddings."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from coverfuse.features.arrays import Arrays
from coverfuse.features.decoding import RATE
from coverfuse.features.speech import frames
from coverfuse.features.speech.transcript import phrase_states, transcript_of
from coverfuse.features.text.cleaning import clean_lyrics
from coverfuse.features.text.inventory import PHONES
from coverfuse.models.devices import mixed_precision, pick_device, share_cores
from coverfuse.models.phone_head import SINGING, Design, PhoneHead, load_head
from coverfuse.models.whisper.decoding import Decoded, Encoded, confidence, transcribe
from coverfuse.models.whisper.network import Whisper

_SILENCE = 1e-4
_LEAST_PHONES = 8  # a window with fewer is not worth decoding
# Text takes about 1.7 bytes a phone in English and up to 3 in other scripts, and the head misses some phones.
_BYTES_A_PHONE, _SPARE_BYTES = 3.5, 30
_LEAST_BYTES_A_PHONE = 0.75
_BYTES_A_SECOND = 50  # with no head to count phones
_TALK_SECONDS = 1.5  # a window with more is heard again without it
Span = tuple[float, float]  # a window's start and end, in seconds


@dataclass
class Heard:
    """One track. Its sung windows wait, so that those of many tracks are decoded in one batch."""

    language: str | None
    phones: Arrays = field(default_factory=dict)
    waiting: dict[Span, Encoded] = field(default_factory=dict)
    written: dict[Span, Decoded] = field(default_factory=dict)

    def transcript(self) -> Arrays:
        times = self.phones.get("times", np.zeros(0))
        sung = [times[slice(*times.searchsorted(span))] for span in self.written]
        sung = [own if len(own) else np.array(span) for own, span in zip(sung, self.written, strict=True)]
        return transcript_of(list(self.written.values()), sung, self.language)


class WhisperRecogniser:
    """Whisper and, where there is one for it, its phone head. Threads may share it."""

    def __init__(self, whisper: Path, head: Path | None, device: str, dtype: torch.dtype | None = None):
        self.whisper = Whisper(whisper, pick_device(device), dtype)
        self.head = self.make_head(head) if head else None
        self.batch = 64 if self.whisper.device.type == "cpu" else 128  # windows

    @property
    def design(self) -> Design:
        return self.head.design if self.head else Design()

    def make_head(self, folder: Path | None) -> PhoneHead:
        """A head for this Whisper, with the weights in ``folder`` or with random ones."""
        shape = 3 * self.whisper.dims.n_audio_state, len(PHONES)
        head = load_head(folder, *shape) if folder else PhoneHead(*shape, Design())
        return head.to(self.whisper.device).eval()

    def taps(self, window: np.ndarray) -> np.ndarray:
        """What a head reads of one window, to train it on."""
        return self._encode([window])[1][0].float().cpu().numpy()

    def listen(
        self,
        samples: np.ndarray,
        *,
        words: bool,
        language: str | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Heard:
        """The phones, if there is a head. If ``words`` are wanted, pass the result on to ``transcripts``."""
        heard, logits, windows = Heard(language), [], frames.cut_windows(samples)
        spans = iter(frames.spans_of(windows))
        for number, batch in enumerate(batches := self._batches(windows)):
            own_spans = list(itertools.islice(spans, len(batch)))
            if progress:
                progress(0.9 * number / len(batches))  # the last windows' words are still to come
            if max(np.abs(window).max() for window in batch) < _SILENCE:
                logits += [self._silence(window) for window in batch]
                continue
            states, taps = self._encode(batch)
            found = self._logits(taps)
            logits += [own for own in found if own is not None]
            if words:
                encoded = zip(own_spans, map(self._to_decode, batch, states, found), strict=True)
                heard.waiting |= {span: window for span, window in encoded if window}
            if len(heard.waiting) >= self.batch:  # a long recording fills batches by itself
                self._decode([heard])
        if self.head:
            heard.phones = frames.read_phones(logits, self.design.frame_rate)
        return heard

    def transcripts(self, tracks: Sequence[Heard]) -> list[Arrays]:
        """Each track's ``text``, its ``language``, the decoder's ``states`` for each phrase, and their times."""
        batch: list[Heard] = []
        for track in tracks:  # a track stays whole, as its windows vote on its language
            batch.append(track)
            if sum(len(waiting.waiting) for waiting in batch) >= self.batch:
                self._decode(batch)
                batch = []
        self._decode(batch)
        return [track.transcript() for track in tracks]

    def states_for(self, passages: Sequence[np.ndarray]) -> np.ndarray:
        """The decoder's states for passages of English, be they sung or not."""
        windows = [passage[: frames.WINDOW * RATE] for passage in passages]
        encoded = [self._to_decode(window, self._encode([window])[0][0], None) for window in windows]
        return phrase_states(transcribe(self.whisper, [replace(window, language="en") for window in encoded if window]))

    def _batches(self, windows: list[np.ndarray]) -> list[list[np.ndarray]]:
        """Of equal length. On a CPU, one window at a time stays in the cache and is faster."""
        size = 1 if self.whisper.device.type == "cpu" else 32
        groups = [list(group) for _, group in itertools.groupby(windows, len)]
        return [group[start : start + size] for group in groups for start in range(0, len(group), size)]

    def _encode(self, windows: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """The encoder's states, and the head's input."""
        share_cores()
        states, taps = self.whisper.encode(windows, self.design.hop)
        count, pool = frames.frames_in(windows[0], self.design.frame_rate), self.design.pool
        taps = taps[:, : count * pool]
        return states, taps if pool == 1 else taps.unflatten(1, (count, pool)).mean(2)

    @torch.inference_mode()
    def _logits(self, taps: Tensor) -> list[np.ndarray | None]:
        if self.head is None:
            return [None] * len(taps)
        with mixed_precision(self.whisper.device):
            return list(self.head(taps.float()).cpu().numpy())

    def _silence(self, window: np.ndarray) -> np.ndarray:
        logits = np.full(len(PHONES) + 3, -10, np.float32)
        logits[SINGING - 1] = 10  # the blank
        return np.broadcast_to(logits, (frames.frames_in(window, self.design.frame_rate), len(logits)))

    def _to_decode(self, window: np.ndarray, states: Tensor, logits: np.ndarray | None) -> Encoded | None:
        if logits is None:
            return Encoded(_pooled(states), _BYTES_A_SECOND * len(window) // RATE + _SPARE_BYTES, 0)
        rate = self.design.frame_rate
        count = len(frames.sung_phones(logits, rate)[0])
        if count < _LEAST_PHONES:
            return None
        if (talk := frames.talk_alone(logits, rate)).sum() > _TALK_SECONDS * rate:
            states = self._encode([window * np.resize(~talk.repeat(RATE // rate), len(window))])[0][0]
        least, most = int(_LEAST_BYTES_A_PHONE * count), int(_BYTES_A_PHONE * count) + _SPARE_BYTES
        return Encoded(_pooled(states), most, 0, least_bytes=least)

    def _decode(self, tracks: Sequence[Heard]) -> None:
        windows: list[Encoded] = []
        spans: list[Span] = []
        for number, track in enumerate(tracks):
            windows += [replace(window, track=number, language=track.language) for window in track.waiting.values()]
            spans += track.waiting
            track.waiting = {}
        share_cores()
        written = transcribe(self.whisper, windows) if windows else []
        for window, span, decoded in zip(windows, spans, written, strict=True):
            tracks[window.track].language = decoded.language
            if self._is_lyrics(decoded):
                tracks[window.track].written[span] = decoded

    def _is_lyrics(self, window: Decoded) -> bool:
        # With no head to ask, fall back on openai-whisper's own test for silence.
        doubted = self.head is None and window.no_speech > 0.6 and confidence(self.whisper, window) < -1
        return not doubted and bool(clean_lyrics(window.text))


def _pooled(states: Tensor) -> Tensor:
    """Neighbouring states are so alike that the decoder writes as well from their means, in two thirds of the time."""
    return states.unflatten(0, (-1, 2)).mean(1)
