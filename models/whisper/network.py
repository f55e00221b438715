"""Batched Whisper inference whose one encoder pass serves the phone head, the text and its embedding.

The layers are openai-whisper's. The forward pass is ours, because its own hides the inner states,
computes normalisation in float32, and keeps decoding rows that have finished.
"""

import math
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F
from whisper.audio import HOP_LENGTH, N_FFT, mel_filters
from whisper.tokenizer import get_tokenizer

from coverfuse.models.devices import inference_dtype
from coverfuse.models.whisper.files import read_whisper
from coverfuse.models.whisper.packing import fastest_packer, pack_layers

MULTILINGUAL_VOCABULARY = 51865
KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, positions, width)
# A window is followed by this many positions of silence, not by Whisper's whole 30 s. With none, the decoder
# misses the end, and starts again.
_TAIL, _FEWEST_POSITIONS = 100, 600


class Whisper:
    """A frozen Whisper on one device, in that device's fastest precision unless ``dtype`` is given."""

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype | None = None):
        self.dims, network = read_whisper(path)
        self.device, self.dtype = device, dtype or inference_dtype(device)
        packer = None if dtype else fastest_packer(device)
        vocabulary = network.get_parameter("decoder.token_embedding.weight").detach()
        self._packed_logits = packer(vocabulary.float(), None) if packer else None
        if packer:
            pack_layers(network, packer, keep=("cross_attn.key", "cross_attn.value"))  # see attend_to_audio
        network.to(device, self.dtype)
        self.encoder: Any = network["encoder"]
        self.decoder: Any = network["decoder"]
        self.multilingual = self.dims.n_vocab >= MULTILINGUAL_VOCABULARY
        languages = self.dims.n_vocab - 51765 - self.multilingual
        self.tokenizer = tokenizer = get_tokenizer(self.multilingual, num_languages=languages)

        lengths = [len(token) for token in tokenizer.encoding.decode_tokens_bytes(list(range(tokenizer.eot + 1)))]
        self.token_bytes = torch.tensor(lengths, device=device)
        self.banned = torch.zeros((2, self.dims.n_vocab), device=device)  # as a first token, and as a later one
        self.banned[:, tokenizer.eot + 1 :] = self.banned[:, list(tokenizer.non_speech_tokens)] = -torch.inf
        self.banned[0, [*tokenizer.encode(" "), tokenizer.eot]] = -torch.inf

    def logits(self, hidden: Tensor) -> Tensor:
        """In float32: bfloat16 would tie the likeliest tokens."""
        if self._packed_logits:
            return self._packed_logits(hidden.float())
        return (hidden @ self.decoder.token_embedding.weight.T).float()

    @torch.no_grad()
    def encode(self, windows: list[np.ndarray], hop: int | None = None) -> tuple[Tensor, Tensor]:
        """For equally long windows of 16 kHz audio: what the decoder reads, and three late layers side by side.

        A ``hop`` over Whisper's 160 samples speeds the audio up. With none, windows are padded to 30 s, as in Whisper.
        """
        positions = self.dims.n_audio_ctx
        if hop:
            needed = 20 * math.ceil(len(windows[0]) / hop / 40) + _TAIL  # in steps, so that kernels are reused
            positions = min(positions, max(needed, _FEWEST_POSITIONS))
        encoder, mel = self.encoder, self._mel(windows, hop or HOP_LENGTH, positions)
        x = F.gelu(encoder.conv2(F.gelu(encoder.conv1(mel)))).transpose(1, 2)
        x = (x + encoder.positional_embedding[:positions]).contiguous()
        outputs = []
        for block in encoder.blocks:
            normed = normalise(block.attn_ln, x)
            x = x + attend(block.attn, normed, keys_values(block.attn, normed))
            x = x + block.mlp(normalise(block.mlp_ln, x))
            outputs.append(x)
        late = [outputs[round(len(outputs) * share) - 1] for share in (4 / 6, 5 / 6, 1)]
        return normalise(encoder.ln_post, x), torch.cat(late, 2)

    def _mel(self, windows: list[np.ndarray], hop: int, positions: int) -> Tensor:
        padded = np.stack([np.pad(window, (0, 2 * hop * positions - len(window))) for window in windows])
        audio = torch.from_numpy(padded).to(self.device)
        hann = torch.hann_window(N_FFT, device=self.device)
        spectrum = torch.stft(audio, N_FFT, hop, window=hann, return_complex=True)[..., :-1]
        power = spectrum.real.square() + spectrum.imag.square()
        mel = (mel_filters(self.device, self.dims.n_mels) @ power).clamp(min=1e-10).log10()
        return ((mel.maximum(mel.amax((1, 2), keepdim=True) - 8) + 4) / 4).to(self.dtype)

    def start_tokens(self, language: str) -> list[int]:
        """The tokens that ask for a transcript without timestamps: four, or two for an English model."""
        tokenizer = self.tokenizer
        task = [tokenizer.to_language_token(language), tokenizer.transcribe] if self.multilingual else []
        return [tokenizer.sot, *task, tokenizer.no_timestamps]


def normalise(layer: torch.nn.LayerNorm, x: Tensor) -> Tensor:
    return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias)


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    return x.unflatten(2, (attention.n_head, -1)).transpose(1, 2).contiguous()


def keys_values(attention: Any, x: Tensor) -> KeysValues:
    return _split_heads(attention, attention.key(x)), _split_heads(attention, attention.value(x))


def attend(attention: Any, x: Tensor, memory: KeysValues, mask: Tensor | None = None) -> Tensor:
    """Multi-head attention of ``x`` over keys and values. ``mask`` is true where attention is allowed."""
    queries, (keys, values) = _split_heads(attention, attention.query(x)), memory
    if x.dtype == torch.bfloat16 and x.device.type == "cpu" and mask is None:
        # On most CPUs torch's fused kernel gains nothing from bfloat16, and plain products do.
        # Long inputs go head by head, to stay in the cache.
        heads = 1 if x.shape[1] > 256 else attention.n_head
        parts = (part.split(heads, 1) for part in (queries * queries.shape[-1] ** -0.5, keys, values))
        mixed = torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in zip(*parts, strict=True)], 1)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)
    return attention.out(mixed.transpose(1, 2).flatten(2))


def attend_to_audio(attention: Any, x: Tensor, states: Tensor, padding: Tensor | float) -> Tensor:
    """Cross-attention of a few tokens over the encoder's states.

    Decoding is limited by memory, not arithmetic. Moving the key and value projections to the tokens'
    side gives the same result, and every layer then reads the same states instead of two arrays of its own.
    """
    by_head = (attention.n_head, -1)
    queries = attention.query(x).unflatten(2, by_head)
    queries = torch.einsum("bthd,hdw->bthw", queries, attention.key.weight.unflatten(0, by_head))
    scale = (x.shape[2] // attention.n_head) ** -0.5
    mixed = ((queries.flatten(1, 2) * scale) @ states.mT + padding).softmax(-1) @ states
    values = attention.value.weight.unflatten(0, by_head)
    mixed = torch.einsum("bthw,hdw->bthd", mixed.view(queries.shape), values)
    return attention.out(mixed.flatten(2) + attention.value.bias)


def decoder_block(
    block: Any, x: Tensor, past: KeysValues, states: Tensor, mask: Tensor | None, padding: Tensor | float = 0
) -> Tensor:
    """One decoder block. ``past`` already holds the keys and values of ``x`` itself.

    ``padding`` is minus infinity where ``states`` have ended.
    """
    x = x + attend(block.attn, normalise(block.attn_ln, x), past, mask)
    x = x + attend_to_audio(block.cross_attn, normalise(block.cross_attn_ln, x), states, padding)
    return x + block.mlp(normalise(block.mlp_ln, x))
