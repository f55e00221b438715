"""Chooses the modalities, outside systems and models that a job uses."""

import logging
import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.catalogue.index import Index
from coverfuse.data.systems import System
from coverfuse.errors import InputError, some
from coverfuse.features.base import Modality
from coverfuse.features.collection import has_any
from coverfuse.features.registry import BUILT_IN, find_modality, installed_names
from coverfuse.features.resources import Resources
from coverfuse.io.schema import CONTENT
from coverfuse.models.hub import portable_name
from coverfuse.runtime.config import Config, name_of

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Selection:
    """What scores a job's pairs."""

    modalities: list[Modality]
    systems: list[System]

    @property
    def names(self) -> list[str]:
        return [*(modality.name for modality in self.modalities), *(system.name for system in self.systems)]


def has_modality(tracks: pd.DataFrame, modality: Modality) -> np.ndarray:
    """Tell, for each track, whether it has anything that the modality works from."""
    return has_any(tracks, modality.columns or ("id",))


def select(
    tracks: pd.DataFrame, systems: Sequence[System], config: Config, trained_on: Sequence[str] | None
) -> Selection:
    """Select what the user names, or else all that the tracks allow of what the user's ranker was ``trained_on``."""
    system_names = [system.name for system in systems]
    chosen: Sequence[str | Modality] | None = config.modalities
    if chosen is None:
        chosen = _default_names(tracks, system_names, config, trained_on)
    modalities = resolve([item for item in chosen if item not in system_names], system_names)
    for modality in modalities:
        if not has_modality(tracks, modality).any():
            columns = ", ".join(modality.columns)
            raise InputError(f"the {modality.name} modality needs tracks with one of the columns {columns}")
    selection = Selection(modalities, [system for system in systems if system.name in chosen])
    _check_names(selection.names)
    if not selection.names:
        usable = filter(None, map(find_modality, trained_on or BUILT_IN))
        needed = dict.fromkeys(column for modality in usable for column in modality.columns)
        raise InputError(f"there is nothing to compare the tracks by: they need one of {', '.join(needed)}")
    return selection


def select_indexed(index: Index, source: str, config: Config, trained_on: Sequence[str] | None) -> list[Modality]:
    """Select in the same way among an index's modalities. The index's files never choose code to import."""
    indexed = index.basis.modalities
    chosen = {name_of(item): item for item in config.modalities or ()}
    not_indexed = [name for name in chosen if name not in indexed]
    if not_indexed:
        raise InputError(f"{source} indexes {', '.join(indexed)}, and not {some(not_indexed)}")
    if config.scores:
        raise InputError("an index cannot be searched with --scores: rank without them, then rerank that run with them")
    names = [name for name in indexed if name in (chosen or trained_on or indexed)]
    not_installed = [name for name in names if name not in (*chosen, *BUILT_IN) and not find_modality(name)]
    if not_installed:
        raise InputError(
            f"{source} indexes your own modality {some(not_installed)}: give its module:Class in --modalities"
        )
    return resolve([chosen.get(name, name) for name in names])


def resolve(chosen: Sequence[str | Modality], system_names: Sequence[str] = ()) -> list[Modality]:
    """Turn names into modalities. The built-in ones come first, in the registry's order."""
    names = [item for item in (*BUILT_IN, *chosen) if isinstance(item, str) and item in chosen]
    by_name = {name: find_modality(name) for name in dict.fromkeys(names)}
    unknown = [name for name, modality in by_name.items() if modality is None]
    if unknown:
        choices = ", ".join([*installed_names(), *system_names])
        raise InputError(f"there is no modality {some(unknown)}; choose from {choices}, or give module:Class")
    modalities = [*filter(None, by_name.values()), *(item for item in chosen if not isinstance(item, str))]
    _check_names([modality.name for modality in modalities])
    return modalities


def model_options(config: Config) -> dict[str, Any]:
    """Return the user's choice of models, as an index keeps it: under names that find them from any folder."""
    names = {"whisper": config.whisper, "recogniser": config.recogniser}
    options: dict[str, Any] = {option: portable_name(name) for option, name in names.items() if name}
    if config.models:
        options["models"] = [portable_name(folder) for folder in config.models.values()]
    return options


def with_models_of(index: Index, source: str, config: Config, resources: Resources) -> Resources:
    """Return the resources, with the index's models wherever the user names none."""
    if not index.basis.options and not config.models:
        return resources
    options = index.basis.options | model_options(config)
    settings = Config(**options, device=config.device, jobs=config.jobs)
    if "models" not in index.basis.options and settings.models:
        raise InputError(f"{source} and this run differ in their {some(settings.models)} model: leave out --model")
    return replace(resources, settings=settings)


def _default_names(
    tracks: pd.DataFrame, system_names: list[str], config: Config, trained_on: Sequence[str] | None
) -> list[str]:
    """Return the modalities and systems to use when the user names none."""
    names = [name for name in trained_on or BUILT_IN if name not in system_names]
    if not has_any(tracks, CONTENT).any():  # tracks that are mere ids need no modality imported
        names = [name for name in names if name not in BUILT_IN]
    modalities = filter(None, map(find_modality, names))
    possible = [modality.name for modality in modalities if has_modality(tracks, modality).any()]
    if trained_on is None:
        return possible + system_names
    unused = [name for name in system_names if name not in (*trained_on, *config.scores)]
    if unused:
        log.info("the ranker was not trained on %s, so only the list's pairs are used", some(unused))
    return possible + [name for name in system_names if name not in unused]


def _check_names(names: list[str]) -> None:
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]+", name) for name in names):
        raise InputError(f"modalities need different names of letters, digits, - and _, not {some(names, 12)}")
