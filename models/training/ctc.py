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

_SAMPLE_RATE = 16000
_STEP_FRAMES = 6144  # of the head, in one step of training
BLANK_PENALTY = 1.0  # CTC drops phones that it is unsure of; a wrong phone tells more than none
LONGEST_PIECE = 10.0  # seconds: short pieces make CTC cheap, and quick to find its alignment


@dataclass(frozen=True)
class SungWindow:
    """A stretch of audio whose words are ``lines``."""

    file: Path  # .npy: Whisper's taps, or samples
    seconds: float
    lines: list[tuple[float, float, np.ndarray]]  # start, end, phone numbers
    sung: np.ndarray  # (spans, 2): the seconds between which someone sings
    talk: np.ndarray  # likewise, where someone talks
    untranscribed: np.ndarray  # likewise, talk whose words are not known

    def read(self, start: float, end: float, rate: int) -> Tensor:
        """Read the part of the file between two times. It has ``rate`` rows a second."""
        rows = np.load(self.file, mmap_mode="r")
        return torch.tensor(rows[round(start * rate) : round(end * rate)])

    def phones(self, start: float, end: float) -> Tensor:
        """Return the phone numbers of the lines whose middle lies between two times."""
        inside = [phones for line_start, line_end, phones in self.lines if start <= (line_start + line_end) / 2 <= end]
        return torch.from_numpy(np.concatenate([np.zeros(0, int), *inside]))

    def voices(self, times: np.ndarray) -> np.ndarray:
        """Return whether each time is within ``sung``, ``talk`` and ``untranscribed``, as (times, 3)."""
        kinds = self.sung, self.talk, self.untranscribed
        return np.stack([((spans[:, :1] <= times) & (times <= spans[:, 1:])).any(0) for spans in kinds], 1)

    def draw_piece(self, generator: np.random.Generator) -> tuple[float, float]:
        """Draw the start and end of a random stretch, widened so that it cuts no line."""
        start = generator.uniform(-LONGEST_PIECE / 2, self.seconds - 1)
        end = start + generator.uniform(0.6, 1) * LONGEST_PIECE
        for line_start, line_end, _ in self.lines:
            if line_start < start < line_end:
                start = line_start
            if line_start < end < line_end:
                end = line_end
        return max(start, 0), min(end, self.seconds)


def best_path(logits: np.ndarray, blank: int, penalty: float = 0) -> tuple[np.ndarray, np.ndarray]:
    """Decode CTC logits greedily, with a ``penalty`` on the blank. Returns the symbols, and their first frames."""
    penalties = np.float32(penalty) * (np.arange(logits.shape[1]) == blank)
    blocks = np.array_split(logits, 1 + len(logits) // 10_000)  # hours of logits are not copied at once
    symbols = np.concatenate([(block - penalties).argmax(1) for block in blocks])
    frames = np.flatnonzero((symbols != blank) & (np.diff(symbols, prepend=blank) != 0))
    return symbols[frames], frames


def train_head(
    head: PhoneHead, training: Sequence[SungWindow], validation: Sequence[SungWindow], schedule: Schedule
) -> list[float]:
    """Train phones, singing and talk together. Returns 1 - phone error rate at each check."""
    device = head.bias.device
    rate = head.design.frame_rate

    def logits_of(taps: Tensor) -> Tensor:
        with mixed_precision(device):
            return head(taps.to(device)[None].to(torch.float32))[0]

    def loss(generator: np.random.Generator) -> Tensor:
        taps: list[Tensor] = []
        phones = []
        voices = []
        while sum(map(len, taps)) < _STEP_FRAMES:
            window = training[int(generator.integers(len(training)))]
            start, end = window.draw_piece(generator)
            taps.append(_mask(window.read(start, end, rate), generator))
            phones.append(window.phones(start, end))
            voices.append(window.voices(start + np.arange(len(taps[-1])) / rate))
        # The pieces run end to end as one sequence: no padding, and one shape for every step.
        logits = logits_of(torch.cat(taps)[:_STEP_FRAMES])
        lengths = [len(piece) for piece in taps[:-1]]  # the last piece is cut short, so its phones are not known
        piece_logits = logits[: sum(lengths), :SINGING].split(lengths)
        voice_labels = torch.from_numpy(np.concatenate(voices)[:_STEP_FRAMES]).to(logits)
        # Talk is dropped by a logit of its own. To teach that it has no phones would also deafen the head to rap.
        usable = [piece for piece in range(len(lengths)) if _is_transcribed(voices[piece], rate)] or [0]
        phone_loss = _ctc_loss([piece_logits[piece] for piece in usable], [phones[piece] for piece in usable])
        voice_loss = F.binary_cross_entropy_with_logits(logits[:, SINGING:], voice_labels[:, :2])
        return phone_loss + 2 * voice_loss

    def phone_logits_of(window: SungWindow) -> Tensor:
        return logits_of(window.read(0, window.seconds, rate))[:, :SINGING]

    def validate() -> float:
        return _accuracy(validation, phone_logits_of, BLANK_PENALTY)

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
        audio = window.read(start, end, _SAMPLE_RATE).float().numpy()
        with mixed_precision(model.device):
            return forward(np.pad(audio, (0, max(0, _SAMPLE_RATE - len(audio)))))

    def loss(generator: np.random.Generator) -> Tensor:
        np.random.seed(generator.integers(2**32))  # noqa: NPY002 - transformers masks with this generator
        windows = [training[number] for number in generator.integers(len(training), size=4)]
        pieces = [(window, *window.draw_piece(generator)) for window in windows]
        logits = [logits_of(window, start, end) for window, start, end in pieces]
        phones = [window.phones(start, end) for window, start, end in pieces]
        return _ctc_loss(logits, phones)

    def validate() -> float:
        return _accuracy(validation, lambda window: logits_of(window, 0, window.seconds))

    return fit(model, loss, validate, schedule, rate=1e-4)


def _is_transcribed(voices: np.ndarray, rate: int) -> bool:
    """Return whether a piece has at most half a second of untranscribed talk outside its singing."""
    is_sung, _, is_untranscribed = voices.T
    return bool((is_untranscribed & ~is_sung).sum() <= rate / 2)


def _mask(taps: Tensor, generator: np.random.Generator) -> Tensor:
    """Replace random channels and a few frames with their mean, so that a few real songs are not learnt by heart."""
    taps = taps.float()
    mean = taps.mean(0)
    is_kept = torch.from_numpy(generator.random(len(mean)) > 0.2)
    taps = torch.lerp(mean, taps, is_kept / 0.8)
    for start in generator.integers(len(taps) + 1, size=len(taps) // 50):
        taps[start : start + generator.integers(1, 4)] = mean
    return taps


def _ctc_loss(logits: Sequence[Tensor], phones: Sequence[Tensor]) -> Tensor:
    """Return the CTC loss per phone of some pieces. The blank is the last output."""
    frame_counts = torch.tensor([len(piece) for piece in logits])
    phone_counts = torch.tensor([len(piece) for piece in phones])
    log_probabilities = pad_sequence(list(logits)).log_softmax(2).cpu()  # MPS has no CTC
    blank = log_probabilities.shape[2] - 1
    targets = torch.cat(list(phones))
    total = F.ctc_loss(log_probabilities, targets, frame_counts, phone_counts, blank, "sum", zero_infinity=True)
    return total.to(logits[0].device) / max(int(phone_counts.sum()), 20)


def _accuracy(windows: Sequence[SungWindow], logits_of: Callable[[SungWindow], Tensor], penalty: float = 0) -> float:
    """Return 1 minus the phone error rate over these windows."""
    errors = 0
    total = 0
    for window in windows:
        logits = logits_of(window).cpu().numpy()
        recognised, _ = best_path(logits, logits.shape[1] - 1, penalty)
        reference = window.phones(0, window.seconds).tolist()
        errors += Levenshtein.distance(recognised.tolist(), reference)
        total += len(reference)
    return 1 - errors / max(total, 1)
