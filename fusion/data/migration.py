"""Format 1 recorded neither features nor versions. This adds what it left unsaid, which was the same for all."""

from collections.abc import Iterable
from typing import Any

from coverfuse.data.manifest import Manifest, ModelRecord, by_column
from coverfuse.features.base import Feature
from coverfuse.models.hub import SENTENCE_MODEL

_FEATURES = {
    "audio": [
        Feature("embedding", 0.5, (0.17, 0.08)),
        Feature("maxmean", 1.0, (0.32, 0.035)),
        Feature("learned_qmax", 3.0, (0.115, 0.035)),
        Feature("qmax", 1.5, (0.4, 0.08), "slow"),
        Feature("dmax", 0.25, (0.62, 0.1), "slow"),
        Feature("xcover", 2.0),
    ],
    "phonemes": [
        Feature("levenshtein", 0.5, (0.19, 0.025)),
        Feature("tfidf", 1.5, (0.055, 0.02)),
        Feature("local", 2.0, (0.2, 0.27)),
    ],
    "lyrics": [
        Feature("tfidf", 2.0, (0.085, 0.025)),
        Feature("levenshtein", 0.3, (0.27, 0.04)),
        Feature("wer", 0.5, (0.06, 0.02)),
        Feature("sbert", 0.3, (0.45, 0.12)),
        Feature("whisper", 0.5, (0.75, 0.06)),
        Feature("head", 0.3),
    ],
    "metadata": [
        Feature("name", 4.0, (0.05, 0.05)),
        Feature("token_ratio", 0.3, (0.3, 0.09)),
        Feature("tfidf", 3.0, (0.01, 0.02)),
        Feature("sbert", 0.5, (0.22, 0.11)),
        Feature("pairs", 2.0, (-3.0, 0.7), "costly"),
    ],
}
_BUNDLED = {
    "9a1adaf2230a1e70e5b2362e2a6bf7f0": "bundled:chroma",
    "9e46c4cf528c7cc9806d23e2aa2b457d": "bundled:phones-base",
}


def manifest_of_format_1(modalities: Iterable[str], models: dict[str, dict[str, Any]]) -> Manifest:
    """``models`` is what its card lists."""
    ours = [name for name in modalities if name in _FEATURES]
    features = {column: feature for name in ours for column, feature in by_column(name, _FEATURES[name]).items()}
    records = {
        role: ModelRecord(_BUNDLED.get(model["digest"], model["name"]), "", model["digest"])
        for role, model in models.items()
    }
    if "metadata.sbert" in records and records["metadata.sbert"].name != SENTENCE_MODEL:
        features["metadata.sbert"] = Feature("sbert", 2.0)
    return Manifest(dict.fromkeys(ours, 1), features, records)
