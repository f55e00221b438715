"""One pass of Whisper's encoder over a recording, for its phones, its transcript and its lyric embeddings."""

from pathlib import Path

import numpy as np
import torch

from coverfuse.features.arrays import Arrays, pack_text
from coverfuse.features.lyrics.cleaning import clean_lyrics, clean_transcript, join_windows
from coverfuse.features.phonemes.inventory import PHONES
from coverfuse.features.speech import frames
from coverfuse.models.devices import mixed_precision, pick_device
from coverfuse.models.folders import load_weights
from coverfuse.models.phone_head import FRAME_RATE, PhoneHead
from coverfuse.models.whisper.decoding import Window, transcribe
from coverfuse.models.whisper.network import Whisper

_LEAST_PHONES = 8  # a window with fewer is not worth decoding


class WhisperRecogniser:
    """Whisper and, where there is one for it, its phone head."""

    def __init__(self, whisper: Path, head: Path | None, device: str):
        self.whisper = Whisper(whisper, pick_device(device))
        self.head = None if head is None else self.make_head(head)
        self.batch = 16 if self.whisper.device.type == "cpu" else 32

    def make_head(self, folder: Path | None) -> PhoneHead:
        """A head for this Whisper, with the weights in ``folder`` or with random ones."""
        head = PhoneHead(3 * self.whisper.dims.n_audio_state, len(PHONES))
        if folder is not None:
            load_weights(head, folder)
        return head.to(self.whisper.device).eval()

    def taps(self, window: np.ndarray) -> np.ndarray:
        """What a head reads of one window, to train it on."""
        return self.whisper.encode([window]).taps[0].float().cpu().numpy()

    def listen(self, samples: np.ndarray, *, words: bool, language: str | None = None) -> dict[str, Arrays]:
        """``phones`` if there is a head, and a ``transcript`` if ``words`` are wanted."""
        windows = frames.cut_windows(samples)
        logits: list[np.ndarray] = []
        written: list[Window] = []
        for first in range(0, len(windows), self.batch):
            batch = windows[first : first + self.batch]
            encoded = self.whisper.encode(batch)
            sung = np.array([np.abs(window).max() > 1e-4 for window in batch])
            if self.head is not None:
                with torch.no_grad(), mixed_precision(self.whisper.device):
                    outputs = [self.head(taps[None].float())[0].cpu().numpy() for taps in encoded.taps]
                logits += [frames.trim(*pair, FRAME_RATE) for pair in zip(outputs, batch, strict=True)]
                sung &= [len(frames.sung_phones(window)[0]) >= _LEAST_PHONES for window in logits[first:]]
            if words and sung.any():
                language, decoded = transcribe(self.whisper, encoded.states[torch.from_numpy(sung)], language)
                written += [window for window in decoded if self._is_lyrics(window)]
        heard = {"transcript": _transcript(written, language)} if words else {}
        if self.head is not None:
            whole = frames.stitch(logits, FRAME_RATE, blank=len(PHONES), symbols=-1)
            heard["phones"] = frames.read_phones(whole)
        return heard

    def _is_lyrics(self, window: Window) -> bool:
        # With no head to ask, fall back on openai-whisper's own test for silence.
        doubted = self.head is None and window.no_speech > 0.6 and window.log_probability < -1
        return not doubted and bool(clean_lyrics(window.text))


def _transcript(windows: list[Window], language: str | None) -> Arrays:
    text = clean_transcript(join_windows([window.text for window in windows]))
    embeddings = np.array([window.embedding for window in windows if text], np.float16)
    return {"text": pack_text(text), "language": pack_text(language or "" if text else ""), "windows": embeddings}
