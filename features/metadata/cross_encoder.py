"""A Ditto-style cross-encoder (Li et al. 2020), which reads two tracks' metadata together."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.features.arrays import Representation, pack_text, presence, unpack_text
from coverfuse.features.base import Feature, Scorer
from coverfuse.features.collection import Collection
from coverfuse.features.resources import NETWORK, Model

_LONGEST_DESCRIPTION = 200  # characters


def record(track: Mapping[str, Any], *, candidate: bool) -> str:
    """Serialise a track as ``[COL] name [VAL] value`` for each field.

    A candidate is a video whose song is unknown, so its song and performer are masked.
    """
    cells = {name: value for name, value in track.items() if isinstance(value, str)}
    fields = {
        "title": "[MASK]" if candidate else cells.get("title"),
        "performer": "[MASK]" if candidate else cells.get("artist"),
        "video_title": cells.get("video_title") or (cells.get("title") if candidate else None),
        "channel": cells.get("channel"),
        "description": cells.get("description", "")[:_LONGEST_DESCRIPTION],
    }
    return " ".join(f"[COL] {name} [VAL] {value}" for name, value in fields.items() if value)


def records(tracks: pd.DataFrame, *, candidate: bool) -> np.ndarray:
    """Serialise each of a table's tracks."""
    return np.array([record(track, candidate=candidate) for track in tracks.to_dict("records")], object)


def represent_records(collection: Collection) -> Representation:
    """Serialise each track that has a title, both as a query and as a candidate."""
    has_title = collection.has("title", "video_title")
    representation: Representation = {}
    for side in ("query", "candidate"):
        texts = records(collection.tracks, candidate=side == "candidate")
        representation[f"as_{side}"] = list(map(pack_text, np.where(has_title, texts, "")))
    return representation


class CrossEncoded(Scorer):
    """Scores the logit that a pair is a cover. It costs a network's pass for each pair, so only the best get one."""

    symmetric = False

    def __init__(self, feature: Feature, tracks: Representation, model: Model, device: str):
        self.features = (feature,)
        self.model = model
        self.device = device
        self.present = presence(tracks["as_query"])
        self.queries = np.array(list(map(unpack_text, tracks["as_query"])), object)
        self.candidates = np.array(list(map(unpack_text, tracks["as_candidate"])), object)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        from coverfuse.models.sentences import pair_logits

        with NETWORK:
            network = _network(self.model, self.device)
            return pair_logits(network, self.queries[queries], self.candidates[candidates])[:, None]


@functools.lru_cache(maxsize=1)
def _network(model: Model, device: str) -> Any:
    from coverfuse.models.sentences import load_cross_encoder

    return load_cross_encoder(model.path, device)
