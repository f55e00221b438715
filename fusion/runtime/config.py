"""The options that every scoring command shares, parsed and checked once."""

import inspect
import re
import textwrap
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from types import MappingProxyType
from typing import Any, TypeAlias, TypeVar

import joblib

from coverfuse.errors import InputError
from coverfuse.features.base import Modality
from coverfuse.features.registry import as_modality, import_modality
from coverfuse.io.tables import Columns, Source
from coverfuse.models.folders import MODEL_KINDS, read_card, user_path

Modalities: TypeAlias = str | Modality | Sequence[str | Modality] | None
Names: TypeAlias = str | Sequence[str]
Folder: TypeAlias = str | Path
Folders: TypeAlias = Folder | Sequence[Folder] | Mapping[str, Folder]
Scores: TypeAlias = Mapping[str, Source] | None
Function = TypeVar("Function", bound=Callable[..., Any])


@dataclass(frozen=True, init=False)
class Config:
    """The options of a ``Pipeline``. The commands take the same ones as keywords.

    Args:
        modalities: Names, ``module:Class`` paths or ``Modality`` objects. Default: all that the tracks allow.
        scores: Other systems' scores, by name: a file, a DataFrame, an array or a nested dict.
        columns: Which column of your tables has which role, such as ``{"id": "msd_id", "score": "votes"}``.
        compare_by: For embeddings, one or more of ``[NAME=]METRIC:REDUCTION``. Default: as their authors do.
        distance: The systems or columns where less is more alike.
        similarity: The systems or columns where more is more alike.
        models: Folders written by ``finetune``.
        whisper: A Hugging Face name, a folder or a .pt file. Default: openai/whisper-base.
        recogniser: A Hugging Face CTC model, in place of the phone head.
        store: The folder for what is extracted. Default: ``$COVERFUSE_STORE``, else your cache folder.
        device: "cpu", "cuda" or "mps". Default: the best there is.
        jobs: The number of threads. Default: one for each core.
        ray: The address of a Ray cluster to extract and score on.

    Example:
        >>> config = coverfuse.Config(modalities="audio,phonemes", jobs=2)
    """

    modalities: tuple[str | Modality, ...] | None
    scores: Mapping[str, Source]
    columns: Columns
    compare_by: tuple[str, ...]
    distance: tuple[str, ...]
    similarity: tuple[str, ...]
    models: Mapping[str, Path]  # by kind
    whisper: str | None
    recogniser: str | None
    store: Folder | None
    device: str
    jobs: int
    ray: str | None

    def __init__(
        self,
        *,
        modalities: Modalities = None,
        scores: Scores = None,
        columns: Columns | None = None,
        compare_by: Names = (),
        distance: Names = (),
        similarity: Names = (),
        models: Folders = (),
        whisper: Folder | None = None,
        recogniser: Folder | None = None,
        store: Folder | None = None,
        device: str = "auto",
        jobs: int | None = None,
        ray: str | None = None,
    ):
        if jobs is not None and jobs < 1:
            raise InputError(f"jobs must be 1 or more, not {jobs}")
        by_kind = _models_by_kind(models)
        recogniser = by_kind.pop("recogniser", recogniser)
        vars(self).update(  # past the freezing
            modalities=None if modalities is None else _parse_modalities(modalities),
            scores=MappingProxyType(dict(scores or {})),
            columns=MappingProxyType(dict(columns or {})),
            compare_by=tuple(as_list(compare_by)),
            distance=tuple(as_list(distance)),
            similarity=tuple(as_list(similarity)),
            models=MappingProxyType(by_kind),
            whisper=str(whisper) if whisper else None,
            recogniser=str(recogniser) if recogniser else None,
            store=store,
            device=device,
            jobs=jobs or joblib.cpu_count(),
            ray=ray,
        )


def config_from(arguments: Mapping[str, Any]) -> Config:
    """The config among a function's arguments."""
    return Config(**{field.name: arguments[field.name] for field in fields(Config) if field.name in arguments})


def documents_options(function: Function) -> Function:
    """Write ``Config``'s own words on the function's options where its docstring says ``{options}``."""
    described = re.findall(r"^    ((\w+): .*)$", inspect.getdoc(Config) or "", re.MULTILINE)
    lines = [line for line, name in described if name in inspect.signature(function).parameters]
    words = textwrap.indent("\n".join(lines), "    ").lstrip()
    function.__doc__ = (inspect.getdoc(function) or "").replace("{options}", words)
    return function


def as_list(value: object) -> list:
    """A list, from a sequence, one value or nothing."""
    return [] if value is None else list(value) if isinstance(value, list | tuple | set) else [value]


def name_of(modality: str | Modality) -> str:
    return modality if isinstance(modality, str) else modality.name


def _parse_modalities(given: Modalities) -> tuple[str | Modality, ...]:
    """A name stays one, since it may be an outside system's."""
    items = [name.strip() for name in given.split(",") if name.strip()] if isinstance(given, str) else as_list(given)
    imported = [import_modality(item) if isinstance(item, str) and ":" in item else item for item in items]
    return tuple(item if isinstance(item, str) else as_modality(item) for item in imported)


def _models_by_kind(folders: Folders) -> dict[str, Path]:
    models: dict[str, Path] = {}
    for name in folders.values() if isinstance(folders, Mapping) else as_list(folders):
        folder = user_path(name).absolute()
        kind = read_card(folder)["kind"]
        if kind not in (*MODEL_KINDS, "recogniser") or kind in models:
            raise InputError(f"{name} holds a {kind} model; --model takes one each of {', '.join(MODEL_KINDS)}")
        models[kind] = folder
    return models
