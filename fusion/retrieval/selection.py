"""Which modalities, outside systems and models a job uses."""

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
    modalities: list[Modality]
    systems: list[System]

    @property
    def names(self) -> list[str]:
        return [*(modality.name for modality in self.modalities), *(system.name for system in self.systems)]


def has_modality(tracks: pd.DataFrame, modality: Modality) -> np.ndarray:
    """For each track, whether it has anything that the modality works from."""
    return has_any(tracks, modality.columns or ("id",))


def select(tracks: pd.DataFrame, systems: Sequence[System], config: Config, usual: Sequence[str] | None) -> Selection:
    """What the user names; or else all that the tracks allow, among the ``usual`` names if there are any."""
    outside = [system.name for system in systems]
    asked = _by_default(tracks, outside, config, usual) if config.modalities is None else config.modalities
    modalities = resolve([item for item in asked if item not in outside], outside)
    for modality in modalities:
        if not has_modality(tracks, modality).any():
            columns = ", ".join(modality.columns)
            raise InputError(f"the {modality.name} modality needs tracks with one of the columns {columns}")
    selection = Selection(modalities, [system for system in systems if system.name in asked])
    _check_names(selection.names)
    if not selection.names:
        known = filter(None, map(find_modality, usual or BUILT_IN))
        needed = dict.fromkeys(column for modality in known for column in modality.columns)
        raise InputError(f"there is nothing to compare the tracks by: they need one of {', '.join(needed)}")
    return selection


def resolve(asked: Sequence[str | Modality], outside: Sequence[str] = ()) -> list[Modality]:
    """The modalities, with ours first and in their usual order."""
    names = dict.fromkeys(item for item in (*BUILT_IN, *asked) if isinstance(item, str) and item in asked)
    found = {name: find_modality(name) for name in names}
    if unknown := [name for name, modality in found.items() if modality is None]:
        choices = ", ".join([*installed_names(), *outside])
        raise InputError(f"there is no modality {some(unknown)}; choose from {choices}, or give module:Class")
    modalities = [*filter(None, found.values()), *(item for item in asked if not isinstance(item, str))]
    _check_names([modality.name for modality in modalities])
    return modalities


def select_indexed(index: Index, source: str, config: Config, usual: Sequence[str] | None) -> list[Modality]:
    """The same among an index's modalities. Its files never choose code to import."""
    indexed, asked = index.basis.modalities, {name_of(item): item for item in config.modalities or ()}
    if unknown := [name for name in asked if name not in indexed]:
        raise InputError(f"{source} indexes {', '.join(indexed)}, and not {some(unknown)}")
    if config.scores:
        raise InputError("an index cannot be searched with --scores: rank without them, then rerank that run with them")
    names = [name for name in indexed if name in (asked or usual or indexed)]
    if foreign := [name for name in names if name not in (*asked, *BUILT_IN) and not find_modality(name)]:
        raise InputError(f"{source} indexes your own modality {some(foreign)}: give its module:Class in --modalities")
    return resolve([asked.get(name, name) for name in names])


def model_options(config: Config) -> dict[str, Any]:
    """The user's choice of models, under names that find them from any folder."""
    names = {"whisper": config.whisper, "recogniser": config.recogniser}
    options: dict[str, Any] = {option: portable_name(name) for option, name in names.items() if name}
    return options | ({"models": list(map(portable_name, config.models.values()))} if config.models else {})


def with_models_of(index: Index, source: str, config: Config, resources: Resources) -> Resources:
    """The resources, with the index's models where the user names none."""
    if not index.basis.options and not config.models:
        return resources
    chosen = index.basis.options | model_options(config)
    settings = Config(**chosen, device=config.device, jobs=config.jobs)
    if "models" not in index.basis.options and settings.models:
        raise InputError(f"{source} and this run differ in their {some(settings.models)} model: leave out --model")
    return replace(resources, settings=settings)


def _by_default(tracks: pd.DataFrame, outside: list[str], config: Config, usual: Sequence[str] | None) -> list[str]:
    """Tracks that are mere ids import no modality."""
    names = [name for name in usual or BUILT_IN if name not in outside]
    names = names if has_any(tracks, CONTENT).any() else [name for name in names if name not in BUILT_IN]
    found = filter(None, map(find_modality, names))
    offered = [modality.name for modality in found if has_modality(tracks, modality).any()]
    if unused := [name for name in outside if usual is not None and name not in (*usual, *config.scores)]:
        log.info("the ranker was not trained on %s, so only the list's pairs are used", some(unused))
    return offered + [name for name in outside if name not in unused]


def _check_names(names: list[str]) -> None:
    if len(set(names)) < len(names) or not all(re.fullmatch(r"[\w-]+", name) for name in names):
        raise InputError(f"modalities need different names of letters, digits, - and _, not {some(names, 12)}")
