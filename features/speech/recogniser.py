"""Runs Whisper's encoder once over a recording, for its phones, its transcript and its lyric embeddings."""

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
from coverfuse.models.devices import batch_size, exclusive, mixed_precision, pick_device, share_cores
from coverfuse.models.phone_head import SINGING, Design, PhoneHead, load_head
from coverfuse.models.whisper.decoding import DecodedWindow, EncodedWindow, confidence, decoding_bytes, transcribe
from coverfuse.models.whisper.network import Whisper

_SILENCE = 1e-4  # a window whose peak is lower is not encoded
_LEAST_PHONES = 8  # a window with fewer is not worth decoding
# Text takes about 1.7 bytes a phone in English and up to 3 in other scripts, and the head misses some phones.
_MOST_BYTES_A_PHONE = 3.5
_LEAST_BYTES_A_PHONE = 0.75
_MOST_BYTES_A_SECOND = 50  # where there is no head to count phones
_SPARE_BYTES = 30
_TALK_SECONDS = 1.5  # a window with more talk is encoded again with the talk silenced
# With no head to detect singing, openai-whisper's test for silence is used.
_NO_SPEECH_THRESHOLD = 0.6
_LOG_PROBABILITY_THRESHOLD = -1
Span = tuple[float, float]  # a window's start and end, in seconds


@dataclass
class Recognition:
    """What has been recognised in one track so far.

    Its sung windows stay ``pending``, so that those of many tracks can be decoded in one batch.
    """

    language: str | None
    phones: Arrays = field(default_factory=dict)
    pending: dict[Span, EncodedWindow] = field(default_factory=dict)
    decoded: dict[Span, DecodedWindow] = field(default_factory=dict)

    def transcript(self) -> Arrays:
        """Join the decoded windows into the track's transcript."""
        sung_times = [self._sung_times(span) for span in self.decoded]
        return transcript_of(list(self.decoded.values()), sung_times, self.language)

    def _sung_times(self, span: Span) -> np.ndarray:
        """Return the times of a window's phones, or its start and end if it has none."""
        times = self.phones.get("times", np.zeros(0))
        first, last = times.searchsorted(span)
        return times[first:last] if last > first else np.array(span)


class WhisperRecogniser:
    """Whisper and, where there is one for it, its phone head. Threads may share it."""

    def __init__(self, whisper: Path, head: Path | None, device: str, dtype: torch.dtype | None = None):
        self.device = pick_device(device)
        with exclusive(self.device):
            self.whisper = Whisper(whisper, self.device, dtype)
        self.head = self.make_head(head) if head else None
        self.encoding_batch, self.decoding_batch = batch_sizes(self.whisper, self.device)

    @property
    def design(self) -> Design:
        return self.head.design if self.head else Design()

    def make_head(self, folder: Path | None) -> PhoneHead:
        """Return a head for this Whisper, with the weights in ``folder`` or with random ones."""
        width = 3 * self.whisper.dims.n_audio_state
        head = load_head(folder, width, len(PHONES)) if folder else PhoneHead(width, len(PHONES), Design())
        with exclusive(self.device):
            return head.to(self.device).eval()

    def taps(self, window: np.ndarray) -> np.ndarray:
        """Return a head's input for one window, (frames, width), to train it on."""
        with exclusive(self.device):
            _, taps = self._encode([window])
            return taps[0].float().cpu().numpy()

    def listen(
        self,
        samples: np.ndarray,
        *,
        words: bool,
        language: str | None = None,
        progress: Callable[[float], None] | None = None,
    ) -> Recognition:
        """Recognise a recording's phones, if there is a head. With ``words``, pass the result on to ``transcripts``."""
        track = Recognition(language)
        windows = frames.cut_windows(samples)
        spans = frames.spans_of(windows)
        batches = self._batches(windows)
        logits: list[np.ndarray] = []
        for number, batch in enumerate(batches):
            if progress:
                progress(0.9 * number / len(batches))  # the last windows' words are still to come
            if max(np.abs(window).max() for window in windows[batch]) < _SILENCE:
                logits += [self._silent_logits(window) for window in windows[batch]]
                continue
            logits += self._listen_to_batch(track, windows[batch], spans[batch], words=words)
            if len(track.pending) >= self.decoding_batch:  # a long recording fills batches by itself
                self._decode([track])
        if self.head:
            track.phones = frames.read_phones(logits, self.design.frame_rate)
        return track

    def transcripts(self, tracks: Sequence[Recognition]) -> list[Arrays]:
        """Decode the tracks' pending windows, and return each track's arrays as ``transcript_of`` describes them."""
        batch: list[Recognition] = []
        for track in tracks:  # a track is not split between batches, as its windows vote on its language
            batch.append(track)
            if sum(len(member.pending) for member in batch) >= self.decoding_batch:
                self._decode(batch)
                batch = []
        self._decode(batch)
        return [track.transcript() for track in tracks]

    def states_for(self, passages: Sequence[np.ndarray]) -> np.ndarray:
        """Return the decoder's phrase states for passages of English, sung or spoken."""
        decoded: list[DecodedWindow] = []
        with exclusive(self.device):
            for start in range(0, len(passages), self.decoding_batch):
                windows = []
                for passage in passages[start : start + self.decoding_batch]:
                    window = passage[: frames.WINDOW * RATE]
                    states, _ = self._encode([window])
                    windows.append(replace(_limited_by_length(window, states[0]), language="en"))
                decoded += transcribe(self.whisper, windows)
        return phrase_states(decoded)

    def _batches(self, windows: list[np.ndarray]) -> list[slice]:
        """Divide the windows into batches, in each of which they are equally long."""
        batches = []
        start = 0
        for _, equally_long in itertools.groupby(windows, len):
            end = start + len(list(equally_long))
            for first in range(start, end, self.encoding_batch):
                batches.append(slice(first, min(first + self.encoding_batch, end)))
            start = end
        return batches

    def _listen_to_batch(
        self, track: Recognition, windows: list[np.ndarray], spans: list[Span], *, words: bool
    ) -> list[np.ndarray]:
        """Encode windows, and return the head's logits for each. With ``words``, the sung ones become pending."""
        with exclusive(self.device):
            states, taps = self._encode(windows)
            logits = self._head_logits(taps)
            if not words:
                return logits
            for row, (window, span) in enumerate(zip(windows, spans, strict=True)):
                if self.head is None:
                    track.pending[span] = _limited_by_length(window, states[row])
                    continue
                encoded = self._limited_by_phones(window, states[row], logits[row])
                if encoded is not None:
                    track.pending[span] = encoded
        return logits

    def _encode(self, windows: list[np.ndarray]) -> tuple[Tensor, Tensor]:
        """Return the encoder's states, and the head's input at the head's frame rate."""
        share_cores()
        states, taps = self.whisper.encode(windows, self.design.hop)
        frame_count = frames.frames_in(windows[0], self.design.frame_rate)
        pool = self.design.pool
        taps = taps[:, : frame_count * pool]
        if pool > 1:
            taps = taps.unflatten(1, (frame_count, pool)).mean(2)
        return states, taps

    @torch.inference_mode()
    def _head_logits(self, taps: Tensor) -> list[np.ndarray]:
        """Return the head's logits for each window, or an empty list if there is no head."""
        if self.head is None:
            return []
        with mixed_precision(self.device):
            return list(self.head(taps.float()).cpu().numpy())

    def _silent_logits(self, window: np.ndarray) -> np.ndarray:
        """Return logits that are blank all through the window, with no singing and no talk."""
        logits = np.full(len(PHONES) + 3, -10, np.float32)
        logits[SINGING - 1] = 10  # the blank
        frame_count = frames.frames_in(window, self.design.frame_rate)
        return np.broadcast_to(logits, (frame_count, len(logits)))

    def _limited_by_phones(self, window: np.ndarray, states: Tensor, logits: np.ndarray) -> EncodedWindow | None:
        """Prepare a window for as much text as its phones suggest, or return None if too little is sung in it."""
        rate = self.design.frame_rate
        phones, _ = frames.sung_phones(logits, rate)
        if len(phones) < _LEAST_PHONES:
            return None
        is_talk = frames.talk_alone(logits, rate)
        if is_talk.sum() > _TALK_SECONDS * rate:
            is_kept = np.resize(~is_talk.repeat(RATE // rate), len(window))
            states_without_talk, _ = self._encode([window * is_kept])
            states = states_without_talk[0]
        return EncodedWindow(
            _halve_positions(states),
            most_bytes=int(_MOST_BYTES_A_PHONE * len(phones)) + _SPARE_BYTES,
            least_bytes=int(_LEAST_BYTES_A_PHONE * len(phones)),
            track=0,
        )

    def _decode(self, tracks: Sequence[Recognition]) -> None:
        """Decode all pending windows of these tracks in one batch, and keep those that hold lyrics."""
        windows: list[EncodedWindow] = []
        spans: list[Span] = []
        for number, track in enumerate(tracks):
            windows += [replace(window, track=number, language=track.language) for window in track.pending.values()]
            spans += track.pending
            track.pending = {}
        if not windows:
            return
        share_cores()
        with exclusive(self.device):
            for window, span, decoded in zip(windows, spans, transcribe(self.whisper, windows), strict=True):
                track = tracks[window.track]
                track.language = decoded.language
                if not self._is_silence(decoded) and clean_lyrics(decoded.text):
                    track.decoded[span] = decoded

    def _is_silence(self, window: DecodedWindow) -> bool:
        if self.head is not None:  # only sung windows were decoded
            return False
        return window.no_speech > _NO_SPEECH_THRESHOLD and confidence(self.whisper, window) < _LOG_PROBABILITY_THRESHOLD


def batch_sizes(whisper: Whisper, device: torch.device) -> tuple[int, int]:
    """Return how many windows to encode at once, and how many to collect before they are decoded."""
    if device.type == "cpu":
        return 1, 64  # one window at a time stays in the CPU's cache, and is faster
    encoding = batch_size(device, whisper.encoding_bytes(), largest=32)
    # Tracks are not split, so a batch for decoding can grow to nearly twice this size.
    decoding = batch_size(device, 2 * decoding_bytes(whisper), largest=128)
    return encoding, decoding


def _limited_by_length(window: np.ndarray, states: Tensor) -> EncodedWindow:
    """Prepare a window for as much text as can be spoken in its length."""
    most_bytes = _MOST_BYTES_A_SECOND * len(window) // RATE + _SPARE_BYTES
    return EncodedWindow(_halve_positions(states), most_bytes, track=0)


def _halve_positions(states: Tensor) -> Tensor:
    """Average the states in pairs.

    Neighbours are so alike that the decoder writes as well from their means, in two thirds of the time.
    """
    return states.unflatten(0, (-1, 2)).mean(1)
