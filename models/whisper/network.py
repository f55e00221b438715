"""Batched Whisper inference whose one encoder pass serves the phone head, the text and its embedding.

The layers are openai-whisper's. The forward pass is written here, because openai-whisper's hides the inner states,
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

from coverfuse.models.devices import inference_dtype, transformer_bytes
from coverfuse.models.whisper.files import read_whisper
from coverfuse.models.whisper.packing import fastest_packer, pack_layers

KeysValues = tuple[Tensor, Tensor]  # each (batch, heads, positions, width)
MULTILINGUAL_VOCABULARY = 51865  # tokens; the English models have fewer
_TOKENS_BESIDES_LANGUAGES = 51765  # in an English model; a multilingual one has one more
# A window is followed by this many positions of silence, not padded to Whisper's whole 30 s. With none, the decoder
# misses the end, and starts again.
_SILENT_POSITIONS = 100
_FEWEST_POSITIONS = 600
_POSITION_STEP = 20  # lengths are rounded up to a multiple of this, so that kernels are reused
_TAP_DEPTHS = (4 / 6, 5 / 6, 1)  # the layers that the phone head reads, as shares of the encoder's depth
_LONG_INPUT = 256  # positions


class Whisper:
    """A frozen Whisper on one device, in that device's fastest precision unless ``dtype`` is given.

    Whoever makes or uses one on a worker thread holds ``devices.exclusive``.
    """

    def __init__(self, path: Path, device: torch.device, dtype: torch.dtype | None = None):
        self.dims, network = read_whisper(path)
        self.device = device
        self.dtype = dtype or inference_dtype(device)
        self._packed_logits = None
        packer = None if dtype else fastest_packer(device)
        if packer:
            token_embeddings = network.get_parameter("decoder.token_embedding.weight").detach()
            self._packed_logits = packer(token_embeddings.float(), None)
            pack_layers(network, packer, keep=("cross_attn.key", "cross_attn.value"))  # see attend_to_audio
        network.to(device, self.dtype)
        self.encoder: Any = network["encoder"]
        self.decoder: Any = network["decoder"]

        self.multilingual = self.dims.n_vocab >= MULTILINGUAL_VOCABULARY
        language_count = self.dims.n_vocab - _TOKENS_BESIDES_LANGUAGES - self.multilingual
        self.tokenizer = get_tokenizer(self.multilingual, num_languages=language_count)
        text_tokens = self.tokenizer.encoding.decode_tokens_bytes(list(range(self.tokenizer.eot + 1)))
        self.token_bytes = torch.tensor([len(token) for token in text_tokens], device=device)

        # These are added to the logits, and are minus infinity for the tokens that may not be written.
        self.token_mask = torch.zeros(self.dims.n_vocab, device=device)
        self.token_mask[self.tokenizer.eot + 1 :] = -torch.inf
        self.token_mask[list(self.tokenizer.non_speech_tokens)] = -torch.inf
        self.first_token_mask = self.token_mask.clone()
        self.first_token_mask[[*self.tokenizer.encode(" "), self.tokenizer.eot]] = -torch.inf

    def logits(self, hidden: Tensor) -> Tensor:
        """Return the logits of the next token in float32, since bfloat16 would tie the likeliest tokens."""
        if self._packed_logits:
            return self._packed_logits(hidden.float())
        return (hidden @ self.decoder.token_embedding.weight.T).float()

    @torch.no_grad()
    def encode(self, windows: list[np.ndarray], hop: int | None = None) -> tuple[Tensor, Tensor]:
        """Run the encoder on equally long windows of 16 kHz audio.

        Returns the states that the decoder reads, (windows, positions, width), and the taps that the phone head reads:
        the outputs of three late layers side by side, (windows, positions, 3 * width).

        A ``hop`` over Whisper's 160 samples speeds the audio up. With none, windows are padded to 30 s, as in Whisper.
        """
        encoder = self.encoder
        positions = self._positions_for(len(windows[0]), hop)
        mel = self._log_mel(windows, hop or HOP_LENGTH, positions)
        x = F.gelu(encoder.conv1(mel))
        x = F.gelu(encoder.conv2(x)).transpose(1, 2)
        x = (x + encoder.positional_embedding[:positions]).contiguous()
        layer_outputs = []
        for block in encoder.blocks:
            normed = normalise(block.attn_ln, x)
            x = x + attend(block.attn, normed, keys_values(block.attn, normed))
            x = x + block.mlp(normalise(block.mlp_ln, x))
            layer_outputs.append(x)
        taps = [layer_outputs[round(len(layer_outputs) * depth) - 1] for depth in _TAP_DEPTHS]
        return normalise(encoder.ln_post, x), torch.cat(taps, 2)

    def encoding_bytes(self) -> int:
        """Estimate the memory that ``encode`` needs for each window."""
        dims = self.dims
        layer_outputs = dims.n_audio_layer * dims.n_audio_ctx * dims.n_audio_state * self.dtype.itemsize
        return layer_outputs + transformer_bytes(dims.n_audio_ctx, dims.n_audio_state, dims.n_audio_head, self.dtype)

    def _positions_for(self, samples: int, hop: int | None) -> int:
        """Return how many of the encoder's positions a window takes. A position is two hops."""
        if not hop:
            return self.dims.n_audio_ctx
        audible = _POSITION_STEP * math.ceil(samples / hop / (2 * _POSITION_STEP))
        return min(self.dims.n_audio_ctx, max(audible + _SILENT_POSITIONS, _FEWEST_POSITIONS))

    def _log_mel(self, windows: list[np.ndarray], hop: int, positions: int) -> Tensor:
        """Compute Whisper's log-mel spectrogram, (windows, mels, 2 * positions), padded with silence."""
        padded = np.stack([np.pad(window, (0, 2 * hop * positions - len(window))) for window in windows])
        audio = torch.from_numpy(padded).to(self.device)
        hann = torch.hann_window(N_FFT, device=self.device)
        spectrum = torch.stft(audio, N_FFT, hop, window=hann, return_complex=True)[..., :-1]
        power = spectrum.real.square() + spectrum.imag.square()
        log_mel = (mel_filters(self.device, self.dims.n_mels) @ power).clamp(min=1e-10).log10()
        floor = log_mel.amax((1, 2), keepdim=True) - 8  # 80 dB below each window's peak
        return ((log_mel.maximum(floor) + 4) / 4).to(self.dtype)

    def start_tokens(self, language: str) -> list[int]:
        """Return the tokens that ask for a transcript without timestamps: four, or two for an English model."""
        tokenizer = self.tokenizer
        task = [tokenizer.to_language_token(language), tokenizer.transcribe] if self.multilingual else []
        return [tokenizer.sot, *task, tokenizer.no_timestamps]


def normalise(layer: torch.nn.LayerNorm, x: Tensor) -> Tensor:
    """Apply a layer normalisation in the precision of ``x``."""
    return F.layer_norm(x, x.shape[-1:], layer.weight, layer.bias)


def _split_heads(attention: Any, x: Tensor) -> Tensor:
    """Reshape (batch, positions, width) to (batch, heads, positions, width / heads)."""
    return x.unflatten(2, (attention.n_head, -1)).transpose(1, 2).contiguous()


def keys_values(attention: Any, x: Tensor) -> KeysValues:
    return _split_heads(attention, attention.key(x)), _split_heads(attention, attention.value(x))


def attend(attention: Any, x: Tensor, memory: KeysValues, mask: Tensor | None = None) -> Tensor:
    """Apply multi-head attention of ``x`` over keys and values. ``mask`` is true where attention is allowed."""
    queries = _split_heads(attention, attention.query(x))
    keys, values = memory
    if x.dtype == torch.bfloat16 and x.device.type == "cpu" and mask is None:
        mixed = _unfused_attention(queries, keys, values)
    else:
        mixed = F.scaled_dot_product_attention(queries, keys, values, attn_mask=mask)
    return attention.out(mixed.transpose(1, 2).flatten(2))


def _unfused_attention(queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
    """Compute attention by plain products, which gain from bfloat16 on most CPUs, where torch's fused kernel does not.

    Long inputs go head by head, to stay in the cache.
    """
    _, heads, positions, width = queries.shape
    heads_at_once = 1 if positions > _LONG_INPUT else heads
    queries = queries * width**-0.5
    groups = zip(*(tensor.split(heads_at_once, 1) for tensor in (queries, keys, values)), strict=True)
    return torch.cat([(q @ k.mT).softmax(-1) @ v for q, k, v in groups], 1)


def attend_to_audio(attention: Any, x: Tensor, states: Tensor, padding: Tensor | float) -> Tensor:
    """Apply cross-attention of a few tokens over the encoder's states.

    Decoding is limited by memory, not arithmetic. Applying the key and value projections on the tokens' side gives the
    same result, and all layers then read the same states instead of two projected copies each.
    """
    by_head = (attention.n_head, -1)
    key_weight = attention.key.weight.unflatten(0, by_head)
    value_weight = attention.value.weight.unflatten(0, by_head)
    scale = (x.shape[2] // attention.n_head) ** -0.5

    queries = attention.query(x).unflatten(2, by_head)
    queries = torch.einsum("bthd,hdw->bthw", queries, key_weight)
    scores = (queries.flatten(1, 2) * scale) @ states.mT + padding
    mixed_states = scores.softmax(-1) @ states
    mixed_values = torch.einsum("bthw,hdw->bthd", mixed_states.view(queries.shape), value_weight)
    return attention.out(mixed_values.flatten(2) + attention.value.bias)


def decoder_block(
    block: Any, x: Tensor, past: KeysValues, states: Tensor, mask: Tensor | None, padding: Tensor | float = 0
) -> Tensor:
    """Apply one decoder block. ``past`` already holds the keys and values of ``x`` itself.

    ``padding`` is minus infinity where ``states`` have ended.
    """
    x = x + attend(block.attn, normalise(block.attn_ln, x), past, mask)
    x = x + attend_to_audio(block.cross_attn, normalise(block.cross_attn_ln, x), states, padding)
    return x + block.mlp(normalise(block.mlp_ln, x))
