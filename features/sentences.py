"""Sentence embeddings of the tracks' texts, through the store."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coverfuse.features.arrays import Arrays
from coverfuse.features.resources import NETWORK, Model, Resources


def sentence_vectors(resources: Resources, name: str | Path, texts: Sequence[str]) -> list[np.ndarray | None]:
    """A vector for each text from the model ``name``; None for an empty text."""
    if not any(texts):
        return [None] * len(texts)
    model = resources.find_model(name)
    embed = functools.partial(_embed, model, resources.settings.device)
    results = resources.cached("sentences", model.digest, [text or None for text in texts], embed)
    return [result["vector"] if result else None for result in results]


def _embed(model: Model, device: str, texts: list[str]) -> list[Arrays]:
    from coverfuse.models.sentences import embed_texts, shared_sentence_model

    with NETWORK:
        network = shared_sentence_model(model.local_path(), model.digest, device)
        return [{"vector": vector} for vector in embed_texts(network, texts).astype(np.float16)]
