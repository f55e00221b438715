"""Which ranker a pipeline uses, and whether it fits."""

import functools
from pathlib import Path
from typing import TYPE_CHECKING, TypeAlias

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.data.manifest import Manifest, by_column
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.io.schema import features_of
from coverfuse.models.hub import BUNDLED
from coverfuse.retrieval.selection import Selection

if TYPE_CHECKING:
    from coverfuse.ranking.ranker import Ranker

RankerChoice: TypeAlias = "Ranker | str | Path | None"
UNTRAINED = "untrained"  # in place of a ranker: training-free fusion


def load_ranker(choice: RankerChoice) -> "Ranker | None":
    """The user's own ranker, if they gave one."""
    if choice is None or choice == UNTRAINED:
        return None
    from coverfuse.ranking.ranker import Ranker

    return choice if isinstance(choice, Ranker) else Ranker.load(choice)


def unknown_to_default(catalogue: Catalogue) -> list[str]:
    """The catalogue's scores and models that the bundled ranker never saw."""
    unknown = [modality.name for modality in catalogue.modalities if modality.name not in BUILT_IN]
    unknown += [system.name for system in catalogue.systems]
    return unknown + [f"your {kind} model" for kind in catalogue.resources.settings.models if kind != "phonemes"]


@functools.cache
def default_ranker() -> "Ranker | None":
    return load_ranker(BUNDLED / "ranker")


def check_fit(ranker: "Ranker", selection: Selection, manifest: Manifest, *, chosen_by_user: bool) -> None:
    """Refuse features that would not mean what they meant in the ranker's training."""
    known = list(ranker.fusion_.weights)
    if unknown := [name for name in selection.names if name not in known]:
        raise InputError(f"the ranker was trained on {', '.join(known)}, and not on {some(unknown)}")
    if not chosen_by_user and (absent := [name for name in known if name not in (*selection.names, *BUILT_IN)]):
        raise InputError(f"the ranker needs {some(absent)}: give its scores or module:Class, or choose --modalities")
    for system in selection.systems:
        if differing := set(features_of(ranker.features_, system.name)) ^ set(by_column(system.name, system.features)):
            raise InputError(f"the ranker and this run do not share the features {some(sorted(differing))}")
    ranker.manifest_.check(manifest, selection.modalities, "the ranker was trained", "train it anew")
