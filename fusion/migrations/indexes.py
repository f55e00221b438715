"""Telling whether an index is from an earlier release or an earlier version of a modality, and converting its arrays.

The conversion itself is a rebuild, in ``indexing``. It works from the index's own arrays, and reads no track's file.
"""

from collections.abc import Sequence

from coverfuse.catalogue.index import Index
from coverfuse.data.manifest import Manifest, ModelRecord
from coverfuse.features import registry
from coverfuse.features.arrays import Representation
from coverfuse.features.base import Modality
from coverfuse.features.collection import Collection
from coverfuse.features.resources import BUNDLED_PREFIX, Resources
from coverfuse.migrations.arrays import upgraded_arrays


def current_manifest(index: Index, modalities: Sequence[Modality], resources: Resources) -> Manifest:
    """Return the index's manifest with today's versions and features of the modalities, and today's bundled models."""
    bundled = {
        role: ModelRecord.of(resources.find_model(record.name))
        for role, record in index.manifest.models.items()
        if record.name.startswith(BUNDLED_PREFIX)
    }
    manifest = index.manifest | Manifest(models=bundled)
    for modality in modalities:
        manifest |= Manifest.of(modality, {})
    return manifest


def is_outdated(index: Index, source: str, modalities: Sequence[Modality], resources: Resources) -> bool:
    """Return whether the index must be converted before these modalities can use it. Refuse it if it cannot be."""
    manifest = current_manifest(index, modalities, resources)
    index.manifest.check(manifest, modalities, f"{source} was built", "index its tracks in a new folder")
    are_current = all(index.manifest.is_current(manifest, modality.name) for modality in modalities)
    has_every_feature = manifest.features.keys() <= index.manifest.features.keys()
    return _release(index) == 1 or not are_current or not has_every_feature


def upgrade_arrays(index: Index, modality: Modality, collection: Collection) -> Representation:
    """Convert a collection of an outdated index's arrays to those that the modality makes today."""
    return upgraded_arrays(modality, collection, index.manifest.versions.get(modality.name, 1))


def keeps_removed_tracks(index: Index) -> bool:
    """Return whether the index still holds tracks that were removed, as release 2 left them in a large cohort."""
    segments = index.segments
    if _release(index) != 2 or not segments.dead:
        return False
    return not segments.ids[~segments.live].isin(segments.ids[segments.live]).all()


def later_default_modalities(index: Index) -> list[str]:
    """Return the built-in modalities that an index lacks only because it was built before they came."""
    if not index.has_default_modalities:
        return []
    return [name for name in registry.BUILT_IN if name not in index.basis.modalities]


def _release(index: Index) -> int | None:
    """Return the earlier release that saved the index, if one did."""
    return index.files.card.get("release") if index.files else None
