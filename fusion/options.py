"""The options that every scoring command shares, and the modalities and models that they choose."""

import importlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import TypedDict

import joblib

from coverfuse.errors import InputError, some
from coverfuse.features.base import Modality
from coverfuse.features.collection import Settings
from coverfuse.io.pairs import Columns
from coverfuse.io.tables import Source
from coverfuse.models.folders import read_card

BUILT_IN = ("audio", "phonemes", "lyrics", "metadata")
MODEL_KINDS = ("phonemes", "chroma", "xcover", "titles", "pairs", "lyrics")


class Options(TypedDict, total=False):
    """Keyword arguments of ``extract``, ``index``, ``rank``, ``rerank``, ``train``, ``ablate`` and ``compare``."""

    modalities: str | Sequence[str | Modality] | None  # names, or objects for a user's own; default: all
    scores: Mapping[str, Source] | None  # other systems' scores, by name
    columns: Columns | None  # for pair tables: which column has which role
    distance: Sequence[str]  # systems or columns where less is more alike
    similarity: Sequence[str]  # those where more is more alike
    models: Sequence[str | Path]  # folders written by ``finetune``
    whisper: str | Path | None  # a Hugging Face name, a folder or a .pt file
    recogniser: str | Path | None  # a Hugging Face CTC model, in place of the phone head
    store: str | Path | None
    device: str
    jobs: int | None  # threads; default: every core
    ray: str | None  # the address of a Ray cluster, to extract and score on


def read_settings(options: Options) -> Settings:
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"unknown option {some(unknown)}; choose from {', '.join(Options.__annotations__)}")
    if (jobs := options.get("jobs")) is not None and jobs < 1:
        raise InputError(f"jobs must be 1 or more, not {jobs}")
    recogniser, models = options.get("recogniser"), {}
    for folder in map(Path, as_list(options.get("models"))):
        kind = read_card(folder)["kind"]
        if kind == "recogniser":
            recogniser = folder
        elif kind not in MODEL_KINDS or kind in models:
            raise InputError(f"{folder} holds a {kind} model; --model takes one each of {', '.join(MODEL_KINDS)}")
        else:
            models[kind] = folder
    return Settings(
        device=options.get("device", "auto"),
        jobs=jobs or joblib.cpu_count(),
        ray=options.get("ray"),
        whisper=str(options.get("whisper") or "") or None,
        recogniser=str(recogniser or "") or None,
        models=models,
    )


def as_list(value: object) -> list:
    """A list, from a sequence, one value or nothing."""
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]


def asked_modalities(options: Options) -> list[str | Modality] | None:
    """What ``modalities`` names, or None if the user left the choice to us."""
    asked = options.get("modalities")
    if isinstance(asked, str):
        return [name.strip() for name in asked.split(",") if name.strip()]
    return None if asked is None else as_list(asked)


def built_in(name: str) -> Modality:
    """One of our modalities. Each is imported on demand, so a job pays only for those it uses."""
    modality: Modality = getattr(importlib.import_module(f"coverfuse.features.{name}.modality"), name.title())()
    return modality
