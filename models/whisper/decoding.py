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

MOST_TOKENS = 224  # Whisper's limit for a window
_CACHE_POSITIONS = MOST_TOKENS + 4  # with the start tokens
# Whisper can get stuck in a loop. A window ends once a phrase of up to _LONGEST_PERIOD tokens has come three times in a
# row, and its repeats add up to at least _SHORTEST_LOOP tokens.
_LONGEST_PERIOD = 24
_SHORTEST_LOOP = 24
_CHECK_EVERY = 4  # tokens between looks at which windows have ended, on a GPU
_NO_TOKEN = -1


@dataclass(frozen=True)
class EncodedWindow:
    """A window to decode."""

    states: Tensor  # (positions, width), from the encoder
    most_bytes: int  # of text: more than its sound can hold would be invented
    track: int  # windows with the same number vote on one language
    language: str | None = None
    least_bytes: int = 0  # of text: in singing, Whisper is apt to stop after one line


@dataclass(frozen=True)
class DecodedWindow:
    """What Whisper wrote for one window."""

    text: str
    language: str
    no_speech: float  # Whisper's probability that the window has no speech
    states: np.ndarray  # (tokens, width): the decoder's last hidden states


class _Decoder:
    """The decoder's state for a batch of windows, with a row for each. It takes one token a step."""

    def __init__(self, whisper: Whisper, window_states: Sequence[Tensor]):
        self.network = whisper.decoder
        self.position = 0
        self.states = pad_sequence(list(window_states), batch_first=True)
        zeros = [states.new_zeros(len(states)) for states in window_states]
        self.padding = pad_sequence(zeros, batch_first=True, padding_value=-torch.inf)[:, None]
        heads = whisper.dims.n_text_head
        shape = (len(window_states), heads, _CACHE_POSITIONS, whisper.dims.n_text_state // heads)
        self.caches = [(self.states.new_empty(shape), self.states.new_empty(shape)) for _ in self.network.blocks]

    def step(self, tokens: Tensor) -> Tensor:
        """Feed one token to each row, and return the last hidden states (rows, width)."""
        x = self.network.token_embedding(tokens) + self.network.positional_embedding[self.position]
        x = x[:, None]
        current = slice(self.position, self.position + 1)
        self.position += 1
        for block, (keys, values) in zip(self.network.blocks, self.caches, strict=True):
            keys[:, :, current], values[:, :, current] = keys_values(block.attn, normalise(block.attn_ln, x))
            past = keys[:, :, : self.position], values[:, :, : self.position]
            x = decoder_block(block, x, past, self.states, None, self.padding)
        return normalise(self.network.ln, x)[:, 0]

    def keep_rows(self, is_active: Tensor) -> Tensor:
        """Drop the finished rows. Returns the former place of each row that is left.

        The last active rows move into the places of finished ones, so most rows are not copied.
        """
        count = int(is_active.sum())
        former_places = torch.arange(count, device=is_active.device)
        gaps = former_places[~is_active[:count]]
        moving = count + is_active[count:].nonzero()[:, 0]
        former_places[gaps] = moving
        filled_caches = [cache[:, :, : self.position] for pair in self.caches for cache in pair]
        for tensor in (self.states, self.padding, *filled_caches):
            tensor[gaps] = tensor[moving]
        self.states = self.states[:count]
        self.padding = self.padding[:count]
        self.caches = [(keys[:count], values[:count]) for keys, values in self.caches]
        return former_places


def decoding_bytes(whisper: Whisper) -> int:
    """Estimate the memory that ``transcribe`` needs for each window."""
    dims = whisper.dims
    caches = 2 * dims.n_text_layer * _CACHE_POSITIONS * dims.n_text_state
    states = dims.n_audio_ctx * dims.n_audio_state + MOST_TOKENS * dims.n_text_state
    logits = 2 * dims.n_vocab * torch.float32.itemsize
    return (caches + states) * whisper.dtype.itemsize + logits


@torch.inference_mode()
def transcribe(whisper: Whisper, windows: Sequence[EncodedWindow]) -> list[DecodedWindow]:
    """Decode windows in one batch. A track's language is detected if it is not given."""
    tokenizer = whisper.tokenizer
    device = whisper.device
    decoder = _Decoder(whisper, [window.states for window in windows])
    hidden = decoder.step(torch.full((len(windows),), tokenizer.sot, device=device))
    first_probabilities = whisper.logits(hidden).softmax(1).cpu().numpy()
    languages = _languages(whisper, windows, first_probabilities)
    prompts = torch.tensor([whisper.start_tokens(language)[1:] for language in languages], device=device)
    for prompt_tokens in prompts.T:
        hidden = decoder.step(prompt_tokens)

    byte_limits = torch.tensor([(window.least_bytes, window.most_bytes) for window in windows], device=device)
    tokens, states = _generate(whisper, decoder, hidden, byte_limits)
    decoded = []
    for row, language in enumerate(languages):
        length = int((tokens[row] != _NO_TOKEN).sum())
        text = tokenizer.decode([token for token in tokens[row, :length].tolist() if token != tokenizer.eot])
        no_speech = float(first_probabilities[row, tokenizer.no_speech])
        decoded.append(DecodedWindow(text.strip(), language, no_speech, states[row, :length]))
    return decoded


@torch.inference_mode()
def confidence(whisper: Whisper, window: DecodedWindow) -> float:
    """Return the mean log probability of the window's tokens."""
    hidden = torch.tensor(window.states).to(whisper.device, whisper.dtype)
    logits = whisper.logits(hidden) + whisper.token_mask
    return float(logits.log_softmax(1).amax(1).mean())


def _languages(whisper: Whisper, windows: Sequence[EncodedWindow], first_probabilities: np.ndarray) -> list[str]:
    """Return each window's language: the given one if Whisper knows it, else the likeliest over its whole track."""
    if not whisper.multilingual:
        return ["en"] * len(windows)
    codes = whisper.tokenizer.all_language_codes
    probabilities = first_probabilities[:, list(whisper.tokenizer.all_language_tokens)]
    tracks = np.array([window.track for window in windows])
    languages = []
    for window in windows:
        if window.language is not None and window.language in codes:
            languages.append(window.language)
        else:
            votes = probabilities[tracks == window.track].sum(0)
            languages.append(codes[votes.argmax()])
    return languages


def _generate(whisper: Whisper, decoder: _Decoder, hidden: Tensor, bytes_left: Tensor) -> tuple[np.ndarray, np.ndarray]:
    """Write the likeliest token until every window has ended.

    ``bytes_left`` is (windows, 2): the least and the most text for each. Returns the tokens (windows, MOST_TOKENS),
    padded with ``_NO_TOKEN``, and the hidden states that chose them, (windows, steps, width).
    """
    count = len(hidden)
    device = hidden.device
    end_token = whisper.tokenizer.eot
    # Tokens start after a margin, so that the search for loops can look back from the first.
    written = torch.full((count, _LONGEST_PERIOD + MOST_TOKENS), _NO_TOKEN, device=device)
    states = hidden.new_empty((count, MOST_TOKENS, hidden.shape[1]))
    windows = torch.arange(count, device=device)  # the window in each of the decoder's rows
    is_active = torch.ones(count, dtype=torch.bool, device=device)
    # For each period, the longest first: how many tokens in a row have equalled the token one period before.
    repeats = torch.zeros((count, _LONGEST_PERIOD), dtype=torch.long, device=device)
    repeat_limits = (2 * torch.arange(_LONGEST_PERIOD, 0, -1, device=device)).clamp(min=_SHORTEST_LOOP)
    for position in range(MOST_TOKENS):
        logits = whisper.logits(hidden).add_(whisper.token_mask if position else whisper.first_token_mask)
        logits[:, end_token].masked_fill_(bytes_left[:, 0] > 0, -torch.inf)
        tokens = _argmax(logits)
        written[windows, _LONGEST_PERIOD + position] = torch.where(is_active, tokens, _NO_TOKEN)
        states[windows, position] = hidden

        recent_tokens = written[windows, position : position + _LONGEST_PERIOD]
        repeats = (repeats + 1) * (recent_tokens == tokens[:, None])
        bytes_left = bytes_left - whisper.token_bytes[tokens, None]
        is_active = is_active & (tokens != end_token) & (bytes_left[:, 1] > 0) & (repeats < repeat_limits).all(1)

        is_time_to_check = device.type == "cpu" or position % _CHECK_EVERY == 0
        if is_time_to_check and not is_active.all():
            if not is_active.any():
                break
            kept = decoder.keep_rows(is_active)
            by_row = tokens, windows, is_active, repeats, bytes_left
            tokens, windows, is_active, repeats, bytes_left = (tensor[kept] for tensor in by_row)
        hidden = decoder.step(tokens)
    return written[:, _LONGEST_PERIOD:].cpu().numpy(), states[:, : position + 1].half().cpu().numpy()


def _argmax(logits: Tensor) -> Tensor:
    """Return each row's likeliest token. On a CPU, NumPy's argmax is eight times as fast as torch's."""
    return torch.from_numpy(logits.numpy().argmax(1)) if logits.is_cpu else logits.argmax(1)
