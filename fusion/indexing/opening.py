"""Opening an index to read it. An outdated one is converted into a copy in the store, and its folder stays as it is."""

import logging
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from coverfuse.catalogue.index import Index
from coverfuse.errors import InputError
from coverfuse.features.arrays import digest
from coverfuse.features.base import Modality
from coverfuse.features.resources import Resources
from coverfuse.indexing.building import Indexer
from coverfuse.io.index_folder import index_file_names, read_index
from coverfuse.io.index_writing import delete_index, tidy, writers_lock
from coverfuse.migrations.indexes import current_manifest, is_outdated
from coverfuse.models.folders import CARD
from coverfuse.runtime.store import Store, is_read_only

_COPIES = "indexes"  # the store's folder of converted copies
log = logging.getLogger(__name__)


def up_to_date(index: Index, source: str, modalities: Sequence[Modality], resources: Resources, store: Store) -> Index:
    """Return the index itself if these modalities can use it, and otherwise its converted copy, which is made once."""
    if not is_outdated(index, source, modalities, resources):
        return index
    folder = store.folder / _COPIES / _name_of_copy(index, modalities, resources)
    try:
        if not (folder / CARD).exists():
            folder.mkdir(parents=True, exist_ok=True)
            with writers_lock(folder):
                if not (folder / CARD).exists():  # another process may have made it while this one waited
                    log.info("converting %s once, into the store; `coverfuse index -o DIR` does so in place", source)
                    _convert(index, Indexer(modalities, resources, folder))
                    tidy(folder)
        return Index.open(folder, store)
    except OSError as error:
        if not is_read_only(error):
            raise
    log.warning("the store %s is read-only, so %s is converted in memory, each time", store.folder.parent, source)
    return _convert(index, Indexer(modalities, resources))


def delete_copies_with(ids: pd.Series, store: Store) -> None:
    """Delete the store's converted copies that may hold a track with one of these ids.

    A copy does not know its index, and need not: one that is deleted for a namesake is made again when it is wanted.
    """
    for folder in (store.folder / _COPIES).glob("?" * 32):
        try:
            if _may_hold(folder, ids):
                with writers_lock(folder):
                    delete_index(folder)
        except OSError as error:
            raise InputError(
                f"nothing was removed, since the store's converted copy {folder} cannot be deleted: {error.strerror}"
            ) from error


def _may_hold(folder: Path, ids: pd.Series) -> bool:
    try:
        return bool(read_index(folder).segments.ids.isin(ids).any())
    except InputError:  # it is damaged, or its conversion was killed
        return bool(index_file_names(folder) or list(folder.glob(".*.arrow")))


def _convert(index: Index, indexer: Indexer) -> Index:
    return indexer.finish(indexer.rebuild(index, is_outdated=True))


def _name_of_copy(index: Index, modalities: Sequence[Modality], resources: Resources) -> str:
    """Hash all that a converted copy depends on."""
    manifest = current_manifest(index, modalities, resources)
    tracks = [part.name for part in index.segments.parts], digest(index.segments.live)
    models = sorted((role, model.digest) for role, model in manifest.models.items())
    names = [modality.name for modality in modalities]
    return digest((tracks, names, manifest.versions, sorted(manifest.features), models))
