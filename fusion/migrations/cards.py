"""Converts the ``model.json`` of an older ranker, and the manifest of an older index, to the current format.

Readers in the lower layers call this module, so it works on plain JSON and imports nothing from the package.
"""

import math
from collections.abc import Iterable
from typing import Any

Json = dict[str, Any]

# Format 1 did not record its features, which were always these. Each is a weight, the mean and deviation of
# non-covers, and a cost.
_FORMAT_1_FEATURES: dict[str, dict[str, tuple[float, tuple[float, float] | None, str]]] = {
    "audio": {
        "embedding": (0.5, (0.17, 0.08), "quick"),
        "maxmean": (1.0, (0.32, 0.035), "quick"),
        "learned_qmax": (3.0, (0.115, 0.035), "quick"),
        "qmax": (1.5, (0.4, 0.08), "slow"),
        "dmax": (0.25, (0.62, 0.1), "slow"),
        "xcover": (2.0, None, "quick"),
    },
    "phonemes": {
        "levenshtein": (0.5, (0.19, 0.025), "quick"),
        "tfidf": (1.5, (0.055, 0.02), "quick"),
        "local": (2.0, (0.2, 0.27), "quick"),
    },
    "lyrics": {
        "tfidf": (2.0, (0.085, 0.025), "quick"),
        "levenshtein": (0.3, (0.27, 0.04), "quick"),
        "wer": (0.5, (0.06, 0.02), "quick"),
        "sbert": (0.3, (0.45, 0.12), "quick"),
        "whisper": (0.5, (0.75, 0.06), "quick"),
        "head": (0.3, None, "quick"),
    },
    "metadata": {
        "name": (4.0, (0.05, 0.05), "quick"),
        "token_ratio": (0.3, (0.3, 0.09), "quick"),
        "tfidf": (3.0, (0.01, 0.02), "quick"),
        "sbert": (0.5, (0.22, 0.11), "quick"),
        "pairs": (2.0, (-3.0, 0.7), "costly"),
    },
}
# Format 1 named its bundled models by their paths. These are the digests of their weights.
_FORMAT_1_BUNDLED = {
    "9a1adaf2230a1e70e5b2362e2a6bf7f0": "bundled:chroma",
    "9e46c4cf528c7cc9806d23e2aa2b457d": "bundled:phones-base",
}
_FORMAT_1_SENTENCE_MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_FORMAT_1_COMPARISON = "cosine:maxmean"  # how it compared every outside system's embeddings
_FORMAT_1_LIST_LENGTH = 20  # assumed for a ranker that was trained on other systems' lists


def upgrade_ranker_card(card: Json) -> Json:
    """Return a ranker's card in the current format."""
    outside_systems = {column.partition(".")[0] for column in card["signs"]}
    # Every card of format 1 lacks these fields, and some of format 2 lack a few.
    defaults = {
        "diffusion": {},
        "no_evidence": None,
        "neutral": {},
        "importances": {},
        "comparisons": {system: [_FORMAT_1_COMPARISON] for system in outside_systems},
    }
    card = defaults | card
    if card["format"] == 1:
        modalities = [name for name in card["weights"] if name not in outside_systems]
        card["manifest"] = manifest_of_format_1(modalities, card["models"])
        card["calibration"] = _calibration_of_format_1(card["calibration"])
    return card


def manifest_of_format_1(modalities: Iterable[str], models: dict[str, Json]) -> Json:
    """Return, as JSON, the manifest of a ranker or an index whose card lists these modalities and models."""
    built_in = [name for name in modalities if name in _FORMAT_1_FEATURES]
    features = {
        f"{modality}.{name}": {"name": name, "weight": weight, "typical": typical, "cost": cost}
        for modality in built_in
        for name, (weight, typical, cost) in _FORMAT_1_FEATURES[modality].items()
    }
    # Its digests covered only the weights.
    records = {
        role: {
            "name": _FORMAT_1_BUNDLED.get(model["digest"], model["name"]),
            "digest": "",
            "weights_digest": model["digest"],
        }
        for role, model in models.items()
    }
    has_tuned_titles = "metadata.sbert" in records and records["metadata.sbert"]["name"] != _FORMAT_1_SENTENCE_MODEL
    if has_tuned_titles:
        features["metadata.sbert"] = {"name": "sbert", "weight": 2.0, "typical": None, "cost": "quick"}
    return {"versions": dict.fromkeys(built_in, 1), "features": features, "models": records}


def _calibration_of_format_1(saved: Json) -> Json:
    """Convert a line from scores to log odds into one to log-likelihood ratios, by removing the training prior."""
    cover_share = min(saved["covers"] / (saved["size"] or _FORMAT_1_LIST_LENGTH), 0.5)
    at_zero = saved["intercept"] - math.log(cover_share / (1 - cover_share))
    curve = {"scores": [0.0, 1.0], "log_ratios": [at_zero, at_zero + saved["slope"]]}
    return {"curves": {"": curve}, "within_lists": not saved["size"]}
