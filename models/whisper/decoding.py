"""Greedy, and so deterministic, decoding of Whisper windows into text and lyric embeddings."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from coverfuse.models.whisper.network import Whisper, decoder_block, keys_values, normalise

MOST_TOKENS = 224  # Whisper's own limit for a window
_LOOP_SPAN = 48  # a window ends once this many tokens merely repeat a short phrase


@dataclass
class Window:
    """What Whisper wrote for one window."""

    text: str
    log_probability: float  # mean for each token
    no_speech: float  # Whisper's own estimate
    embedding: np.ndarray  # the mean of the decoder's last hidden states, as in X-Cover (Du et al. 2024)


class _Decoder:
    """The decoder's state for a batch of windows: it takes one token a step."""

    def __init__(self, whisper: Whisper, states: Tensor):
        self.network, self.states, self.position = whisper.decoder, states, 0
        heads = whisper.dims.n_text_head
        shape = (len(states), heads, MOST_TOKENS + 4, whisper.dims.n_text_state // heads)
        self.past = [(states.new_empty(shape), states.new_empty(shape)) for _ in self.network.blocks]

    def step(self, tokens: Tensor) -> Tensor:
        """The last hidden state after ``tokens``, one for each row."""
        x = (self.network.token_embedding(tokens) + self.network.positional_embedding[self.position])[:, None]
        now = slice(self.position, self.position + 1)
        self.position += 1
        for block, (keys, values) in zip(self.network.blocks, self.past, strict=True):
            keys[:, :, now], values[:, :, now] = keys_values(block.attn, normalise(block.attn_ln, x))
            x = decoder_block(block, x, (keys[:, :, : now.stop], values[:, :, : now.stop]), self.states, None)
        return normalise(self.network.ln, x)[:, 0]

    def keep(self, rows: Tensor) -> None:
        self.states = self.states[rows]
        self.past = [(keys[rows], values[rows]) for keys, values in self.past]


@torch.no_grad()
def transcribe(whisper: Whisper, states: Tensor, language: str | None = None) -> tuple[str, list[Window]]:
    """Decode the encoded windows of one track. Returns the language, detected if not given, and the windows."""
    tokenizer, count = whisper.tokenizer, len(states)
    decoder = _Decoder(whisper, states)
    hidden = decoder.step(torch.full((count,), tokenizer.sot, device=states.device))
    opening = whisper.logits(hidden).float().softmax(1)
    no_speech = opening[:, tokenizer.no_speech].tolist()
    if not whisper.multilingual:
        language = "en"
    elif language not in tokenizer.all_language_codes:
        votes = opening[:, list(tokenizer.all_language_tokens)].sum(0)
        language = tokenizer.all_language_codes[int(votes.argmax())]
    for token in whisper.start_tokens(str(language))[1:]:
        hidden = decoder.step(torch.full((count,), token, device=states.device))

    banned = torch.zeros(whisper.dims.n_vocab, device=states.device)
    banned[tokenizer.eot + 1 :] = banned[list(tokenizer.non_speech_tokens)] = -torch.inf
    written: list[list[int]] = [[] for _ in range(count)]
    log_probability, embedding = np.zeros(count), np.zeros((count, hidden.shape[1]), np.float32)
    rows, live = np.arange(count), np.ones(count, bool)
    for position in range(MOST_TOKENS):
        logits = whisper.logits(hidden).float() + banned
        if position == 0:
            logits[:, [*tokenizer.encode(" "), tokenizer.eot]] = -torch.inf
        best, tokens = logits.log_softmax(1).max(1)
        log_probability[rows[live]] += best.cpu().numpy()[live]
        embedding[rows[live]] += hidden.float().cpu().numpy()[live]
        for place, token in enumerate(tokens.tolist()):
            if live[place]:
                written[rows[place]].append(token)
                live[place] = token != tokenizer.eot and not _is_looping(written[rows[place]])
        if not live.any():
            break
        if live.mean() < 0.85:  # dropping finished rows copies the rest, so it waits until that pays
            kept = torch.from_numpy(np.flatnonzero(live)).to(states.device)
            decoder.keep(kept)
            tokens, rows, live = tokens[kept], rows[live], live[live]
        hidden = decoder.step(tokens)
    return str(language), [
        Window(
            tokenizer.decode([token for token in tokens if token != tokenizer.eot]).strip(),
            log_probability[row] / len(tokens),
            no_speech[row],
            embedding[row] / len(tokens),
        )
        for row, tokens in enumerate(written)
    ]


def _is_looping(tokens: list[int]) -> bool:
    tail = tokens[-_LOOP_SPAN:]
    return len(tail) == _LOOP_SPAN and any(tail[period:] == tail[:-period] for period in range(1, 17))
