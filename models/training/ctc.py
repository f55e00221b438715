"""CTC training on windows of singing whose lines are timed, for the phone head and for wav2vec2."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rapidfuzz.distance import Levenshtein
from torch import Tensor
from torch.nn import functional as F
from torch.nn.utils.rnn import pad_sequence

from coverfuse.models.devices import mixed_precision
from coverfuse.models.phone_head import SINGING, PhoneHead
from coverfuse.models.training.loop import Schedule, fit

BLANK_PENALTY = 1.0  # CTC drops phones that it is unsure of; a wrong phone tells more than none
LONGEST_PIECE = 10.0  # seconds: short pieces make CTC cheap, and quick to find its alignment


@dataclass(frozen=True)
class SungWindow:
    """A stretch of audio whose words are ``lines``."""

    file: Path  # .npy: Whisper's taps, or samples
    seconds: float
    lines: list[tuple[float, float, np.ndarray]]  # start, end, phone numbers
    sung: np.ndarray  # (spans, 2): where someone sings,
    talk: np.ndarray  # where someone talks,
    unwritten: np.ndarray  # and where the words of that talk are not known

    def read(self, start: float, end: float, rate: int) -> Tensor:
        return torch.tensor(np.load(self.file, mmap_mode="r")[round(start * rate) : round(end * rate)])

    def phones(self, start: float, end: float) -> Tensor:
        inside = [phones for begins, ends, phones in self.lines if start <= (begins + ends) / 2 <= end]
        return torch.from_numpy(np.concatenate([np.zeros(0, int), *inside]))

    def voices(self, times: np.ndarray) -> np.ndarray:
        """(times, 3): whether each is within ``sung``, ``talk`` and ``unwritten``."""
        kinds = self.sung, self.talk, self.unwritten
        return np.stack([((spans[:, :1] <= times) & (times <= spans[:, 1:])).any(0) for spans in kinds], 1)

    def draw_piece(self, generator: np.random.Generator) -> tuple[float, float]:
        """A random stretch that cuts no line."""
        start = generator.uniform(-LONGEST_PIECE / 2, self.seconds - 1)
        end = start + generator.uniform(0.6, 1) * LONGEST_PIECE
        for begins, ends, _ in self.lines:
            start = begins if begins < start < ends else start
            end = ends if begins < end < ends else end
        return max(start, 0), min(end, self.seconds)


def best_path(logits: np.ndarray, blank: int, penalty: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Greedy CTC decoding: the symbols, and the frames where they start."""
    penalties = np.float32(penalty) * (np.arange(logits.shape[1]) == blank)
    blocks = np.array_split(logits, 1 + len(logits) // 10_000)  # hours of logits are not copied at once
    symbols = np.concatenate([(block - penalties).argmax(1) for block in blocks])
    frames = np.flatnonzero((symbols != blank) & (np.diff(symbols, prepend=blank) != 0))
    return symbols[frames], frames


def train_head(
    head: PhoneHead, training: Sequence[SungWindow], validation: Sequence[SungWindow], schedule: Schedule
) -> list[float]:
    """Train phones, singing and talk together. Returns 1 - phone error rate at each check."""
    device, frames = head.bias.device, 6144
    rate = head.design.frame_rate

    def logits_of(taps: Tensor) -> Tensor:
        with mixed_precision(device):
            return head(taps.to(device)[None].to(torch.float32))[0]

    def loss(generator: np.random.Generator) -> Tensor:
        taps: list[Tensor] = []
        phones, voices = [], []
        while sum(map(len, taps)) < frames:
            window = training[int(generator.integers(len(training)))]
            start, end = window.draw_piece(generator)
            taps.append(_mask(window.read(start, end, rate), generator))
            phones.append(window.phones(start, end))
            voices.append(window.voices(start + np.arange(len(taps[-1])) / rate))
        # The pieces run end to end as one sequence: no padding, and one shape for every step.
        logits = logits_of(torch.cat(taps)[:frames])
        whole = [len(piece) for piece in taps[:-1]]
        pieces = logits[: sum(whole), :SINGING].split(whole)
        voiced = torch.from_numpy(np.concatenate(voices)[:frames]).to(logits)
        # Talk is dropped by its own logit. To teach that it has no phones would also deafen the head to rap.
        known = [n for n in range(len(whole)) if not (voices[n][:, 2] & ~voices[n][:, 0]).sum() > rate / 2] or [0]
        spelling = _ctc([pieces[n] for n in known], [phones[n] for n in known])
        return spelling + 2 * F.binary_cross_entropy_with_logits(logits[:, SINGING:], voiced[:, :2])

    def validate() -> float:
        return _accuracy(validation, lambda w: logits_of(w.read(0, w.seconds, rate))[:, :SINGING], BLANK_PENALTY)

    return fit(head, loss, validate, schedule, rate=2e-3, decay=0.2)


def train_wav2vec2(
    model: Any,
    forward: Callable[[np.ndarray], Tensor],
    training: Sequence[SungWindow],
    validation: Sequence[SungWindow],
    schedule: Schedule,
) -> list[float]:
    """Train a Hugging Face CTC model whose last output is the blank, with its convolutions frozen."""
    if hasattr(model, "freeze_feature_encoder"):  # w2v-BERT reads a spectrogram, and has none
        model.freeze_feature_encoder()

    def logits_of(window: SungWindow, start: float, end: float) -> Tensor:
        audio = window.read(start, end, 16000).float().numpy()
        with mixed_precision(model.device):
            return forward(np.pad(audio, (0, max(0, 16000 - len(audio)))))

    def loss(generator: np.random.Generator) -> Tensor:
        np.random.seed(generator.integers(2**32))  # noqa: NPY002 - transformers masks with this generator
        windows = [training[number] for number in generator.integers(len(training), size=4)]
        pieces = [(window, *window.draw_piece(generator)) for window in windows]
        return _ctc([logits_of(*piece) for piece in pieces], [w.phones(start, end) for w, start, end in pieces])

    def validate() -> float:
        return _accuracy(validation, lambda window: logits_of(window, 0, window.seconds))

    return fit(model, loss, validate, schedule, rate=1e-4)


def _mask(taps: Tensor, generator: np.random.Generator) -> Tensor:
    """Flatten random channels and a few frames, so that a few real songs are not learnt by heart."""
    taps = taps.float()
    mean = taps.mean(0)
    taps = torch.lerp(mean, taps, torch.from_numpy(generator.random(len(mean)) > 0.2) / 0.8)
    for start in generator.integers(len(taps) + 1, size=len(taps) // 50):
        taps[start : start + generator.integers(1, 4)] = mean
    return taps


def _ctc(logits: Sequence[Tensor], phones: Sequence[Tensor]) -> Tensor:
    lengths, counts = (torch.tensor([len(piece) for piece in pieces]) for pieces in (logits, phones))
    padded = pad_sequence(list(logits)).log_softmax(2).cpu()  # MPS has no CTC
    blank = padded.shape[2] - 1
    total = F.ctc_loss(padded, torch.cat(list(phones)), lengths, counts, blank, "sum", zero_infinity=True)
    return total.to(logits[0].device) / max(int(counts.sum()), 20)


def _accuracy(windows: Sequence[SungWindow], logits_of: Callable[[SungWindow], Tensor], penalty: float = 0) -> float:
    errors = total = 0
    for window in windows:
        logits, phones = logits_of(window).cpu().numpy(), window.phones(0, window.seconds).tolist()
        errors += Levenshtein.distance(best_path(logits, logits.shape[1] - 1, penalty)[0].tolist(), phones)
        total += len(phones)
    return 1 - errors / max(total, 1)
