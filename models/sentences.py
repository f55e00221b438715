"""Runs the text models: sentence embeddings that cover a text of any length, and cross-encoders."""

import functools
import itertools
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

from coverfuse.errors import InputError, first_line
from coverfuse.models.devices import batch_size, exclusive, mixed_precision, pick_device, transformer_bytes

_LONGEST_PAIR = 192  # tokens
_SPARE_TOKENS = 8  # room for the special tokens, and for a piece that tokenises differently once it is cut out
_LARGEST_BATCH = 64


def load_sentence_model(folder: Path, device: str) -> Any:
    return _load(sentence_transformers.SentenceTransformer, folder, device)


@functools.lru_cache(maxsize=2)
def shared_sentence_model(folder: Path, digest: str, device: str) -> Any:
    """Load the model once, for as long as the ``digest`` of its files stays the same."""
    return load_sentence_model(folder, device)


def embed_texts(model: Any, texts: Sequence[str]) -> np.ndarray:
    """Return one vector for each text. A text longer than the model reads is cut evenly, and its pieces averaged."""
    tokens = model.tokenizer(list(texts), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    pieces_by_text = [
        _cut_evenly(text, offsets, model.max_seq_length - _SPARE_TOKENS)
        for text, offsets in zip(texts, tokens["offset_mapping"], strict=True)
    ]
    pieces = list(itertools.chain.from_iterable(pieces_by_text))
    size = _batch_size(model, model.max_seq_length)
    with exclusive(model.device):
        with mixed_precision(model.device):
            vectors = model.encode(pieces, batch_size=size, convert_to_tensor=True, show_progress_bar=False)
        vectors_by_text = vectors.float().split(list(map(len, pieces_by_text)))
        return torch.stack([text_vectors.mean(0) for text_vectors in vectors_by_text]).cpu().numpy()


def _cut_evenly(text: str, offsets: Sequence[tuple[int, int]], most_tokens: int) -> list[str]:
    """Cut a text into the fewest equal pieces of at most ``most_tokens``. ``offsets`` are its tokens' spans."""
    piece_count = max(1, math.ceil(len(offsets) / most_tokens))
    first_tokens = [len(offsets) * piece // piece_count for piece in range(1, piece_count)]
    cuts = [0, *(offsets[token][0] for token in first_tokens), len(text)]
    return [text[start:end] for start, end in itertools.pairwise(cuts)]


def load_cross_encoder(folder: Path, device: str) -> Any:
    """Load a trained cross-encoder, or any Hugging Face encoder with a new output layer on top."""
    return _load(sentence_transformers.CrossEncoder, folder, device, num_labels=1, max_length=_LONGEST_PAIR)


def pair_logits(model: Any, first: Sequence[str] | np.ndarray, second: Sequence[str] | np.ndarray) -> np.ndarray:
    """Return a cross-encoder's logit for each pair of texts."""
    pairs = list(zip(first, second, strict=True))
    with exclusive(model.device), mixed_precision(model.device):
        logits = model.predict(
            pairs,
            batch_size=_batch_size(model, _LONGEST_PAIR),
            activation_fn=torch.nn.Identity(),
            convert_to_tensor=True,
            show_progress_bar=False,
        )
        return logits.float().cpu().numpy()


def _batch_size(model: Any, tokens: int) -> int:
    """Return how many texts of this many tokens fit the model's device."""
    config = model.transformers_model.config
    text_bytes = transformer_bytes(tokens, config.hidden_size, config.num_attention_heads, torch.float32)
    return batch_size(model.device, text_bytes, _LARGEST_BATCH)


def _load(model_class: Any, folder: Path, device: str, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    chosen_device = pick_device(device)
    try:
        with exclusive(chosen_device):
            return model_class(str(folder), device=str(chosen_device), local_files_only=True, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} cannot be loaded as a text model: {first_line(error)}") from error
