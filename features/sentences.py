"""Sentence embeddings of the tracks' texts, which are kept in the store."""

import functools
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coverfuse.features.arrays import Arrays
from coverfuse.features.resources import NETWORK, Model, Resources


def sentence_vectors(resources: Resources, name: str | Path, texts: Sequence[str]) -> list[np.ndarray | None]:
    """Embed each text with the model ``name``. An empty text gets None."""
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
        vectors = embed_texts(network, texts)
    return [{"vector": vector} for vector in vectors.astype(np.float16)]
