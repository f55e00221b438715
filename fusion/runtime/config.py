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

# The forms in which a caller may give each kind of option.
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
        models_by_kind = _models_by_kind(models)
        recogniser = models_by_kind.pop("recogniser", recogniser)
        vars(self).update(  # a frozen dataclass refuses plain assignment
            modalities=None if modalities is None else _parse_modalities(modalities),
            scores=MappingProxyType(dict(scores or {})),
            columns=MappingProxyType(dict(columns or {})),
            compare_by=tuple(as_list(compare_by)),
            distance=tuple(as_list(distance)),
            similarity=tuple(as_list(similarity)),
            models=MappingProxyType(models_by_kind),
            whisper=str(whisper) if whisper else None,
            recogniser=str(recogniser) if recogniser else None,
            store=store,
            device=device,
            jobs=jobs or joblib.cpu_count(),
            ray=ray,
        )


def config_from(arguments: Mapping[str, Any]) -> Config:
    """Make a ``Config`` of those of a function's arguments that are its options."""
    options = {field.name: arguments[field.name] for field in fields(Config) if field.name in arguments}
    return Config(**options)


def documents_options(function: Function) -> Function:
    """Replace ``{options}`` in a function's docstring with ``Config``'s descriptions of the options that it takes.

    Each description must therefore fit on one line of ``Config``'s docstring.
    """
    descriptions = re.findall(r"^    (\w+): (.*)$", inspect.getdoc(Config) or "", re.MULTILINE)
    parameters = inspect.signature(function).parameters
    lines = [f"{name}: {description}" for name, description in descriptions if name in parameters]
    options_text = textwrap.indent("\n".join(lines), "    ").lstrip()
    function.__doc__ = (inspect.getdoc(function) or "").replace("{options}", options_text)
    return function


def as_list(value: object) -> list:
    """Make a list of an option that may be None, one value, or a list, tuple or set of values."""
    if value is None:
        return []
    if isinstance(value, list | tuple | set):
        return list(value)
    return [value]


def name_of(modality: str | Modality) -> str:
    """Return the name of a modality that is given by name or as an object."""
    return modality if isinstance(modality, str) else modality.name


def _parse_modalities(option: Modalities) -> tuple[str | Modality, ...]:
    """Split the option at commas, and import each ``module:Class``.

    A plain name is left as text, because it may be that of another system's scores.
    """
    if isinstance(option, str):
        option = [name.strip() for name in option.split(",") if name.strip()]
    imported = [import_modality(item) if isinstance(item, str) and ":" in item else item for item in as_list(option)]
    return tuple(item if isinstance(item, str) else as_modality(item) for item in imported)


def _models_by_kind(option: Folders) -> dict[str, Path]:
    """Key each model's folder by the kind that its card states. There may be one model of each kind."""
    names = option.values() if isinstance(option, Mapping) else as_list(option)
    models: dict[str, Path] = {}
    for name in names:
        folder = user_path(name).absolute()
        kind = read_card(folder)["kind"]
        if kind not in (*MODEL_KINDS, "recogniser") or kind in models:
            raise InputError(f"{name} holds a {kind} model; --model takes one each of {', '.join(MODEL_KINDS)}")
        models[kind] = folder
    return models
