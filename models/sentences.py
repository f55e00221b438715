"""Text models at work: sentence embeddings that cover a text of any length, and cross-encoders."""

import functools
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import sentence_transformers
import torch
import transformers

from coverfuse.errors import InputError, first_line
from coverfuse.models.devices import mixed_precision, pick_device

_LONGEST_PAIR = 192  # tokens


def load_sentence_model(folder: Path, device: str) -> Any:
    return _load(sentence_transformers.SentenceTransformer, folder, device)


@functools.lru_cache(maxsize=2)
def shared_sentence_model(folder: Path, digest: str, device: str) -> Any:
    """The model, loaded once for as long as its weights (``digest``) stay the same."""
    return load_sentence_model(folder, device)


def embed_texts(model: Any, texts: Sequence[str]) -> np.ndarray:
    """One vector a text. A text longer than the model reads is cut evenly, and its pieces are averaged."""
    tokens = model.tokenizer(list(texts), add_special_tokens=False, return_offsets_mapping=True, verbose=False)
    pieces, starts = [], [0]
    for text, offsets in zip(texts, tokens["offset_mapping"], strict=True):
        count = max(1, -(-len(offsets) // (model.max_seq_length - 8)))
        cuts = [0, *(offsets[len(offsets) * part // count][0] for part in range(1, count)), len(text)]
        pieces += [text[start:end] for start, end in itertools.pairwise(cuts)]
        starts.append(len(pieces))
    with mixed_precision(model.device):
        vectors = model.encode(pieces, batch_size=64, convert_to_tensor=True, show_progress_bar=False)
    return torch.stack([part.mean(0) for part in vectors.float().split(np.diff(starts).tolist())]).cpu().numpy()


def load_cross_encoder(folder: Path, device: str) -> Any:
    """A trained cross-encoder, or any Hugging Face encoder with a new output on top."""
    return _load(sentence_transformers.CrossEncoder, folder, device, num_labels=1, max_length=_LONGEST_PAIR)


def pair_logits(model: Any, first: Sequence[str] | np.ndarray, second: Sequence[str] | np.ndarray) -> np.ndarray:
    options = {"activation_fn": torch.nn.Identity(), "convert_to_tensor": True, "show_progress_bar": False}
    with mixed_precision(model.device):
        return model.predict(list(zip(first, second, strict=True)), batch_size=64, **options).float().cpu().numpy()


def _load(kind: Any, folder: Path, device: str, **options: Any) -> Any:
    transformers.logging.disable_progress_bar()
    chosen = str(pick_device(device))
    try:
        return kind(str(folder), device=chosen, local_files_only=True, **options)
    except (OSError, ValueError) as error:
        raise InputError(f"{folder} cannot be loaded as a text model: {first_line(error)}") from error
