"""Greedy decoding of many tracks' windows in one batch, into text and the decoder's states.

All bookkeeping stays on the device, so a GPU is asked for a result only every few tokens.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from coverfuse.models.whisper.network import Whisper, decoder_block, keys_values, normalise

MOST_TOKENS = 224  # Whisper's own limit for a window
_PERIODS, _LOOP_SPAN = 24, 24  # a window ends at a phrase's third run in a row, if the repeats are this many tokens
_CHECK_EVERY = 4  # tokens


@dataclass(frozen=True)
class Encoded:
    """A window to decode."""

    states: Tensor  # (positions, width)
    most_bytes: int  # of text: more than its sound can hold would be invented
    track: int  # a track's windows vote on its language
    language: str | None = None
    least_bytes: int = 0  # of text: in singing, Whisper is apt to stop after one line


@dataclass(frozen=True)
class Decoded:
    """What Whisper wrote for one window."""

    text: str
    language: str
    no_speech: float  # Whisper's own estimate
    states: np.ndarray  # (tokens, width): the decoder's last hidden states


class _Decoder:
    """The decoder's state for a batch of windows: it takes one token a step."""

    def __init__(self, whisper: Whisper, windows: Sequence[Tensor]):
        self.network, self.position = whisper.decoder, 0
        self.states = pad_sequence(list(windows), batch_first=True)
        self.padding = pad_sequence([window.new_zeros(len(window)) for window in windows], True, -torch.inf)[:, None]
        heads = whisper.dims.n_text_head
        shape = (len(windows), heads, MOST_TOKENS + 4, whisper.dims.n_text_state // heads)
        self.past = [(self.states.new_empty(shape), self.states.new_empty(shape)) for _ in self.network.blocks]

    def step(self, tokens: Tensor) -> Tensor:
        """The last hidden state after ``tokens``, one for each row."""
        x = (self.network.token_embedding(tokens) + self.network.positional_embedding[self.position])[:, None]
        now = slice(self.position, self.position + 1)
        self.position += 1
        for block, (keys, values) in zip(self.network.blocks, self.past, strict=True):
            keys[:, :, now], values[:, :, now] = keys_values(block.attn, normalise(block.attn_ln, x))
            past = keys[:, :, : now.stop], values[:, :, : now.stop]
            x = decoder_block(block, x, past, self.states, None, self.padding)
        return normalise(self.network.ln, x)[:, 0]

    def drop(self, live: Tensor) -> Tensor:
        """Move the last live rows into the places of finished ones. Returns where each row that is left was."""
        count = int(live.sum())
        order = torch.arange(count, device=live.device)
        holes, movers = order[~live[:count]], count + live[count:].nonzero()[:, 0]
        order[holes] = movers
        for array in (
            self.states,
            self.padding,
            *(cache[:, :, : self.position] for pair in self.past for cache in pair),
        ):
            array[holes] = array[movers]
        self.states, self.padding = self.states[:count], self.padding[:count]
        self.past = [(keys[:count], values[:count]) for keys, values in self.past]
        return order


@torch.inference_mode()
def transcribe(whisper: Whisper, windows: Sequence[Encoded]) -> list[Decoded]:
    """Decode windows in one batch. A track's language is detected if it is not given."""
    tokenizer, device, count = whisper.tokenizer, whisper.device, len(windows)
    decoder = _Decoder(whisper, [window.states for window in windows])
    hidden = decoder.step(torch.full((count,), tokenizer.sot, device=device))
    opening = whisper.logits(hidden).softmax(1).cpu().numpy()
    languages = _languages(whisper, windows, opening)
    for tokens in torch.tensor([whisper.start_tokens(language)[1:] for language in languages], device=device).T:
        hidden = decoder.step(tokens)

    bounds = torch.tensor([(window.least_bytes, window.most_bytes) for window in windows], device=device)
    written, states = _generate(whisper, decoder, hidden, bounds)
    decoded = []
    for row, language in enumerate(languages):
        length = int((written[row] >= 0).sum())
        text = tokenizer.decode([token for token in written[row, :length].tolist() if token != tokenizer.eot])
        no_speech = float(opening[row, tokenizer.no_speech])
        decoded.append(Decoded(text.strip(), language, no_speech, states[row, :length]))
    return decoded


@torch.inference_mode()
def confidence(whisper: Whisper, window: Decoded) -> float:
    """The mean log probability of the window's tokens."""
    logits = whisper.logits(torch.tensor(window.states).to(whisper.device, whisper.dtype)) + whisper.banned[1]
    return float(logits.log_softmax(1).amax(1).mean())


def _languages(whisper: Whisper, windows: Sequence[Encoded], opening: np.ndarray) -> list[str]:
    if not whisper.multilingual:
        return ["en"] * len(windows)
    codes, tracks = whisper.tokenizer.all_language_codes, np.array([window.track for window in windows])
    votes = opening[:, list(whisper.tokenizer.all_language_tokens)]
    return [
        w.language if w.language and w.language in codes else codes[votes[tracks == w.track].sum(0).argmax()]
        for w in windows
    ]


def _generate(whisper: Whisper, decoder: _Decoder, hidden: Tensor, bytes_left: Tensor) -> tuple[np.ndarray, ...]:
    """Each row's tokens (then -1), and the states that chose them. ``bytes_left`` is (rows, 2): least and most."""
    count, device, end = len(hidden), hidden.device, whisper.tokenizer.eot
    written = torch.full((count, _PERIODS + MOST_TOKENS), -1, device=device)  # with a margin to look back into
    states = hidden.new_empty((count, MOST_TOKENS, hidden.shape[1]))
    rows, live = torch.arange(count, device=device), torch.ones(count, dtype=torch.bool, device=device)
    repeats = torch.zeros((count, _PERIODS), dtype=torch.long, device=device)  # by period, the longest first
    too_many = (2 * torch.arange(_PERIODS, 0, -1, device=device)).clamp(min=_LOOP_SPAN)
    for position in range(MOST_TOKENS):
        logits = whisper.logits(hidden).add_(whisper.banned[min(position, 1)])
        logits[:, end].masked_fill_(bytes_left[:, 0] > 0, -torch.inf)
        tokens = _best(logits)
        written[rows, _PERIODS + position], states[rows, position] = torch.where(live, tokens, -1), hidden
        repeats = (repeats + 1) * (written[rows, position : position + _PERIODS] == tokens[:, None])
        bytes_left = bytes_left - whisper.token_bytes[tokens, None]
        live = live & (tokens != end) & (bytes_left[:, 1] > 0) & (repeats < too_many).all(1)
        if (device.type == "cpu" or position % _CHECK_EVERY == 0) and not live.all():
            if not live.any():
                break
            kept = decoder.drop(live)
            tokens, rows, live, repeats, bytes_left = (part[kept] for part in (tokens, rows, live, repeats, bytes_left))
        hidden = decoder.step(tokens)
    results = written[:, _PERIODS:], states[:, : position + 1].half()
    return tuple(result.cpu().numpy() for result in results)


def _best(logits: Tensor) -> Tensor:
    """On a CPU, NumPy's argmax is eight times as fast as torch's."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)
