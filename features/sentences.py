"""Sentence embeddings of the tracks' texts, through the store."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np

from coverfuse.features.collection import NETWORK, Arrays, Collection

SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"


def sentence_vectors(
    collection: Collection, role: str, name: str | Path, texts: Sequence[str]
) -> list[np.ndarray | None]:
    """A vector for each text from the model ``name``; None for an empty text."""
    if not any(texts):
        return [None] * len(texts)
    model, device = collection.use_model(role, name), collection.settings.device

    def compute(batch: list[str]) -> list[Arrays]:
        from coverfuse.models.sentences import embed_texts, shared_sentence_model

        with NETWORK:
            network = shared_sentence_model(model.local_path(), model.digest, device)
            return [{"vector": vector} for vector in embed_texts(network, batch).astype(np.float16)]

    results = collection.cached("sentences", model.digest, [text or None for text in texts], compute)
    return [result["vector"] if result else None for result in results]
