"""What ``coverfuse index`` does to a folder, in order: open it, remove, plan, update, add, and tidy up."""

import contextlib
import logging
import os
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.catalogue.index import Index
from coverfuse.data.identity import identified
from coverfuse.errors import InputError, some
from coverfuse.features import registry
from coverfuse.features.metadata.file_names import as_printable
from coverfuse.features.resources import Resources
from coverfuse.indexing.building import Indexer
from coverfuse.indexing.columns import ROW, names_in
from coverfuse.indexing.editing import Edits, mark_suggestions, plan_edits
from coverfuse.indexing.matching import rows_with_missing_files, superseded_rows
from coverfuse.indexing.opening import delete_copies_with
from coverfuse.io.index_folder import is_index, read_index, verify_index
from coverfuse.io.index_writing import check_index_folder, tidy, writers_lock
from coverfuse.io.schema import FINGERPRINT, PENDING
from coverfuse.io.segments import DamagedTracksError
from coverfuse.io.tables import Source, as_path
from coverfuse.io.tracks import has_own_ids, load_tracks, read_ids
from coverfuse.migrations.indexes import is_outdated, keeps_removed_tracks, later_default_modalities
from coverfuse.models.folders import CARD
from coverfuse.retrieval.selection import model_options, resolve, select_indexed, with_models_of
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store, is_read_only
from coverfuse.runtime.workers import resources_for

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class _Job:
    """What the user asks of an index."""

    tracks: pd.DataFrame  # ``identified``, and with their suggestions marked
    are_typed: bool  # whether they come from a table, and not from files' names and tags
    listed_folder: Path | None  # the folder whose files they are, if they are a folder's
    unwanted_ids: pd.Series
    replace: bool
    is_check: bool  # whether nothing was given, so that every file is to be checked


def update_index(
    folder: Path, tracks: Source | None, remove: Source | None, config: Config, *, replace: bool
) -> pd.DataFrame:
    """Make, change or check the index in a folder. Return each track's ``id`` and ``status``."""
    _check_folder(folder)
    if (tracks is None or remove is not None) and not (folder / CARD).exists():
        raise InputError(f"{folder} is no index yet: give the tracks to index")
    resources = resources_for(config)
    job = _read_job(folder, tracks, remove, config, resources, replace=replace)
    folder.mkdir(parents=True, exist_ok=True)
    with _lock_if_writable(folder) as is_writable:
        if not is_writable:
            return _check_read_only(folder, job, config)
        check_index_folder(folder)  # again, as another writer may have come first
        try:
            change = _change if (folder / CARD).exists() else _create
            statuses = change(folder, job, config, resources)
        finally:
            leftovers = tidy(folder)  # only here is nothing of the earlier index mapped any more
    if leftovers:
        log.warning(
            "%s also holds %s, which are not part of the index and may hold removed tracks. "
            "They are in use, or of unknown origin, so they were not deleted",
            folder,
            some(leftovers),
        )
    return statuses


def _check_folder(folder: Path) -> None:
    """Refuse a folder before the long wait for the tracks, and before any lock file is put in it."""
    try:
        check_index_folder(folder)
    except InputError:
        check_index_folder(folder)  # without the lock, the first look may have fallen in the midst of a first save


def _read_job(
    folder: Path, tracks: Source | None, remove: Source | None, config: Config, resources: Resources, *, replace: bool
) -> _Job:
    path = as_path(tracks)
    if path and is_index(path) and folder.exists() and folder.samefile(path):
        tracks = path = None
    table = pd.DataFrame({"id": []}, dtype="str") if tracks is None else load_tracks(tracks, columns=config.columns)
    are_typed = tracks is None or has_own_ids(tracks)
    is_folder = path is not None and path.is_dir()
    dataset = None  # the name that ``load_tracks`` gives a data set that has none
    if path:
        dataset = as_printable((path.resolve() if is_folder else path.resolve().parent).name)
    table = mark_suggestions(identified(table, resources.cache), are_typed=are_typed, suggested_dataset=dataset)
    unwanted_ids = table["id"][:0] if remove is None else read_ids(remove, config.columns).dropna()
    listed_folder = path if is_folder and not are_typed else None
    return _Job(table, are_typed, listed_folder, unwanted_ids, replace, is_check=tracks is None and remove is None)


@contextlib.contextmanager
def _lock_if_writable(folder: Path) -> Iterator[bool]:
    """Hold the writers' lock and yield True; or yield False if the folder is read-only."""
    with contextlib.ExitStack() as stack:
        is_writable = os.access(folder, os.W_OK)
        try:
            if is_writable:
                stack.enter_context(writers_lock(folder))
        except OSError as error:
            if not is_read_only(error):
                raise
            is_writable = False
        yield is_writable


def _check_read_only(folder: Path, job: _Job, config: Config) -> pd.DataFrame:
    if not job.is_check:
        raise InputError(f"{folder} is read-only, so no index can be changed there")
    files = verify_index(folder, Store(config.store).fresh_file_digest)
    files.refuse_damage()
    return _statuses(files.segments.ids[files.segments.live], "unchanged")


def _create(folder: Path, job: _Job, config: Config, resources: Resources) -> pd.DataFrame:
    indexer = Indexer(resolve(config.modalities or registry.BUILT_IN), resources, folder)
    index = indexer.empty(model_options(config), has_default_modalities=not config.modalities)
    index = indexer.finish(indexer.add(index, job.tracks))
    return _with_skipped(_statuses(job.tracks["id"], "added"), index, job.tracks)


def _change(folder: Path, job: _Job, config: Config, resources: Resources) -> pd.DataFrame:
    """Change an index. The card is not replaced until every refusal has had its turn."""
    store = Store(config.store)
    files = verify_index(folder, store.fresh_file_digest) if job.is_check else read_index(folder, resources.cache)
    index = Index.from_files(files)
    indexer = _indexer_for(index, folder, config, resources)
    unwanted_rows = _rows_to_remove(index, job.unwanted_ids)
    lost_ids = set(index.segments.ids[np.setdiff1d(files.lost(), unwanted_rows)])
    if lost_ids and job.tracks.empty:
        raise DamagedTracksError(folder, sorted(lost_ids), files.damaged)
    superseded = np.setdiff1d(_superseded_rows(index, job), unwanted_rows)
    superseded_ids = index.segments.ids[superseded]
    removed_ids = [*job.unwanted_ids, *superseded_ids[~superseded_ids.isin(job.tracks["id"])]]
    index = _prepared(index, np.union1d(unwanted_rows, superseded), indexer)

    later_modalities = [] if config.modalities else resolve(later_default_modalities(index))
    missing_rows = np.zeros(0, int)
    if job.listed_folder:
        missing_rows = rows_with_missing_files(index.segments, job.listed_folder, job.tracks)
    edits = plan_edits(
        indexer.opened(index),
        job.tracks,
        replace=job.replace,
        are_typed=job.are_typed,
        missing_rows=missing_rows,
        later_modalities=later_modalities,
    )
    lost_ids -= _restored_ids(index, edits)
    if lost_ids:
        raise DamagedTracksError(folder, sorted(lost_ids), files.damaged)
    missing_ids = index.segments.ids[np.setdiff1d(missing_rows, edits.matched_rows).astype(int)].tolist()
    if len(unwanted_rows):
        delete_copies_with(job.unwanted_ids, store)

    if edits.gains_modality:
        indexer = replace(indexer, modalities=[*indexer.modalities, *later_modalities])
        index = indexer.rebuild(index, updates=edits.updated)
    else:
        index = indexer.update(index, edits.updated)
    index = indexer.finish(indexer.add(index, edits.added))

    if missing_ids:
        log.warning("the files of %s are gone; the tracks stay until you --remove them", some(missing_ids, 20))
    if job.is_check:
        return _statuses(index.segments.ids[index.segments.live], "unchanged")
    statuses = _with_skipped(edits.statuses, index, edits.added)
    return pd.concat([_statuses(pd.Series(removed_ids), "removed"), statuses], ignore_index=True)


def _superseded_rows(index: Index, job: _Job) -> np.ndarray:
    """Return the rows that the new spans of a job's files replace. A track with typed cells stays, and is named."""
    lists_every_span = job.listed_folder or "audio_start" in job.tracks  # an album's file alone does not
    if job.are_typed or not lists_every_span:
        return np.zeros(0, int)
    untouched, edited = superseded_rows(index.segments, job.tracks)
    if len(edited):
        ids = some(index.segments.ids[edited], 20)
        log.warning("the files of %s are now cut differently; being edited, they stay until you --remove them", ids)
    return untouched


def _prepared(index: Index, unwanted_rows: np.ndarray, indexer: Indexer) -> Index:
    """Return the index up to date, undamaged, and without the unwanted rows. That takes at most one rebuild."""
    needs_conversion = is_outdated(index, str(indexer.folder), indexer.modalities, indexer.resources)
    is_damaged = bool(index.files and index.files.damaged)
    if needs_conversion or is_damaged or keeps_removed_tracks(index):
        index = replace(index, segments=index.segments.without(unwanted_rows))
        return indexer.rebuild(index, is_outdated=needs_conversion)
    return indexer.remove(index, unwanted_rows) if len(unwanted_rows) else index


def _indexer_for(index: Index, folder: Path, config: Config, resources: Resources) -> Indexer:
    """Return an indexer with all of the index's modalities, and its models."""
    modalities = select_indexed(index, str(folder), config, None)
    if len(modalities) < len(index.basis.modalities):
        raise InputError(f"{folder} indexes {', '.join(index.basis.modalities)}: name them all, or none")
    return Indexer(modalities, with_models_of(index, str(folder), config, resources), folder)


def _rows_to_remove(index: Index, ids: pd.Series) -> np.ndarray:
    rows = index.segments.rows_with("id", ids)
    unknown = set(ids) - set(index.segments.ids[rows])
    if unknown:
        raise InputError(f"the index has no track {some(sorted(unknown))}, so nothing was removed")
    return rows


def _restored_ids(index: Index, edits: Edits) -> set[str]:
    """Return the ids of the indexed tracks that, after these edits, wait for none of the index's modalities."""
    restored = set(edits.added["id"])
    if len(edits.updated):
        is_whole = [names_in(cell).isdisjoint(index.basis.modalities) for cell in edits.updated[PENDING]]
        restored.update(index.segments.ids[edits.updated.loc[is_whole, ROW].to_numpy(int)])
    return restored


def _statuses(ids: pd.Series, status: str) -> pd.DataFrame:
    """Return a table of ids with one status. The ids are copied, so that it keeps no file of the index mapped."""
    return pd.DataFrame({"id": ids.tolist(), "status": [status] * len(ids)}, dtype="str")


def _with_skipped(statuses: pd.DataFrame, index: Index, added: pd.DataFrame) -> pd.DataFrame:
    """Return the statuses with "skipped" for the tracks that were to be ``added``, but could not be read."""
    indexed_ids = index.segments.ids[index.segments.rows_with(FINGERPRINT, added[FINGERPRINT])]
    is_indexed = statuses["id"].astype(object).isin(indexed_ids.astype(object))
    is_skipped = statuses["status"].isin(["added", "replaced"]) & ~is_indexed
    return statuses.assign(status=statuses["status"].mask(is_skipped, "skipped"))
