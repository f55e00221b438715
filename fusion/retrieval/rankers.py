"""Chooses the ranker for a job, and checks that it fits."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.manifest import Manifest, by_column
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.io.schema import features_of
from coverfuse.models.folders import read_card
from coverfuse.models.hub import BUNDLED
from coverfuse.retrieval.selection import Selection

if TYPE_CHECKING:
    from coverfuse.ranking.ranker import Ranker

RankerChoice: TypeAlias = "Ranker | str | Path | None"
UNTRAINED = "untrained"  # in place of a ranker: training-free fusion


def load_ranker(choice: RankerChoice) -> "Ranker | None":
    """Return the user's own ranker, if they gave one."""
    if choice is None or choice == UNTRAINED:
        return None
    from coverfuse.ranking.ranker import Ranker

    return choice if isinstance(choice, Ranker) else Ranker.load(choice)


@functools.cache
def default_ranker() -> "Ranker | None":
    return load_ranker(BUNDLED / "ranker")


def unknown_to_default(catalogue: Catalogue) -> list[str]:
    """Name the catalogue's modalities, outside systems and fine-tuned models that the bundled ranker never saw."""
    unknown = [modality.name for modality in catalogue.modalities if modality.name not in _default_modalities()]
    unknown += [system.name for system in catalogue.systems]
    # Another phone head hears better or worse, but its phones are scored in the same way.
    return unknown + [f"your {kind} model" for kind in catalogue.resources.settings.models if kind != "phonemes"]


def check_fit(ranker: "Ranker", selection: Selection, manifest: Manifest, *, chosen_by_user: bool) -> None:
    """Refuse features that would not mean what they meant in the ranker's training.

    Unless the modalities were ``chosen_by_user``, the ranker's outside systems must all be there too.
    """
    known = list(ranker.fusion_.weights)
    unknown = [name for name in selection.names if name not in known]
    if unknown:
        raise InputError(f"the ranker was trained on {', '.join(known)}, and not on {some(unknown)}")
    absent = [name for name in known if name not in (*selection.names, *BUILT_IN)]
    if absent and not chosen_by_user:
        raise InputError(f"the ranker needs {some(absent)}: give its scores or module:Class, or choose --modalities")
    for system in selection.systems:
        differing = set(features_of(ranker.features_, system.name)) ^ set(by_column(system.name, system.features))
        if differing:
            raise InputError(f"the ranker and this run do not share the features {some(sorted(differing))}")
    ranker.manifest_.check(manifest, selection.modalities, "the ranker was trained", "train it anew")


@functools.cache
def _default_modalities() -> list[str]:
    """Return those that the bundled ranker was trained on. Its card tells, without the time that LightGBM takes."""
    return list(read_card(BUNDLED / "ranker")["weights"])
