"""Finding a modality by its name: a built-in one, an installed package's, or ``module:Class``."""

import importlib.metadata
import pkgutil
import sys
from pathlib import Path
from typing import Any

from coverfuse.errors import InputError, first_line
from coverfuse.features.base import Modality

BUILT_IN = ("audio", "melody", "phonemes", "lyrics", "metadata")  # each is the class in features/NAME/modality.py
YIELDING_NAMES = ("melody",)  # users' own systems may have had these names first, and then take our modality's place
SAME_WORDS = ("phonemes", "lyrics")  # these hear the same words, so together they count for less than their sum
ENTRY_POINTS = "coverfuse.modalities"  # the group under which an installed package lists its modalities


def find_modality(name: str) -> Modality | None:
    """Return the built-in or installed modality of this name, or None. Each is imported on demand."""
    if name in BUILT_IN:
        return import_modality(f"coverfuse.features.{name}.modality:{name.title()}")
    for entry_point in importlib.metadata.entry_points(group=ENTRY_POINTS, name=name):
        modality = import_modality(entry_point.value)
        if modality.name != name:
            raise InputError(f"the entry point {name!r} leads to a modality called {modality.name!r}: name them alike")
        return modality
    return None


def is_built_in_feature(column: str) -> bool:
    """Tell whether a column such as ``audio.qmax``, or one derived from it, belongs to a built-in modality."""
    name, _, feature = column.partition("@")[0].partition(".")
    modality = find_modality(name) if name in YIELDING_NAMES and feature else None
    if modality:
        return any(feature == declared.name for declared in modality.features)
    return name in BUILT_IN and column != name


def installed_names() -> list[str]:
    """List the names of the built-in modalities, and then those of the installed ones."""
    return [*BUILT_IN, *sorted(importlib.metadata.entry_points(group=ENTRY_POINTS).names)]


def import_modality(path: str) -> Modality:
    """Import the modality ``module:Class``. The module may be installed, or lie in the current folder."""
    try:
        try:
            imported = pkgutil.resolve_name(path)
        except ModuleNotFoundError:
            sys.path.append(str(Path.cwd()))  # last, so that it hides no installed package
            imported = pkgutil.resolve_name(path)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"the modality {path!r} cannot be imported: {first_line(error)}") from error
    return as_modality(imported)


def as_modality(given: Any) -> Modality:
    """Check that something is a modality, and return it. Given a class, make an instance of it first."""
    if isinstance(given, type) and issubclass(given, Modality):
        try:
            given = given()
        except TypeError as error:
            raise InputError(f"the modality {given.__name__} cannot be made: {first_line(error)}") from error
    if not isinstance(given, Modality) or not hasattr(given, "name"):
        raise InputError(f"{given!r} is not a coverfuse.Modality with a name")
    return given
