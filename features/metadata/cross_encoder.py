"""A Ditto-style cross-encoder (Li et al. 2020), which reads two tracks' metadata together."""

import functools
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.features.base import Feature, Scorer
from coverfuse.features.collection import Collection, Model

_LONGEST_DESCRIPTION = 200  # characters


def record(track: Mapping[str, Any], *, candidate: bool) -> str:
    """``[COL] name [VAL] value`` for each field. A candidate is a video whose song is unknown, so masked."""
    known = {name: value for name, value in track.items() if isinstance(value, str)}
    fields = {
        "title": "[MASK]" if candidate else known.get("title"),
        "performer": "[MASK]" if candidate else known.get("artist"),
        "video_title": known.get("video_title") or (known.get("title") if candidate else None),
        "channel": known.get("channel"),
        "description": known.get("description", "")[:_LONGEST_DESCRIPTION],
    }
    return " ".join(f"[COL] {name} [VAL] {value}" for name, value in fields.items() if value)


def records(tracks: pd.DataFrame, *, candidate: bool) -> np.ndarray:
    return np.array([record(track, candidate=candidate) for track in tracks.to_dict("records")], object)


class CrossEncoded(Scorer):
    """The logit that a pair is a cover. It costs a network's pass for each pair, so only the best get one."""

    features = (Feature("pairs", 2.0, (-3.0, 0.7)),)
    symmetric, costly = False, True

    def __init__(self, collection: Collection, model: Model):
        self.model, self.device = model, collection.settings.device
        self.present = collection.has("title") | collection.has("video_title")
        self.queries, self.candidates = (records(collection.tracks, candidate=side) for side in (False, True))

    @functools.cached_property
    def _network(self) -> Any:
        from coverfuse.models.sentences import load_cross_encoder

        return load_cross_encoder(self.model.path, self.device)

    def score(self, queries: np.ndarray, candidates: np.ndarray) -> np.ndarray:
        from coverfuse.models.sentences import pair_logits

        return pair_logits(self._network, self.queries[queries], self.candidates[candidates])[:, None]
