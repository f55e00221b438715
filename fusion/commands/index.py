"""``index``: keep a catalogue ready for queries."""

from pathlib import Path

import numpy as np
import pandas as pd
from filelock import FileLock

from coverfuse.catalogue.index import Index
from coverfuse.data.identity import identified
from coverfuse.data.queries import is_candidate
from coverfuse.errors import InputError, some
from coverfuse.features.registry import BUILT_IN
from coverfuse.features.resources import Resources
from coverfuse.indexing.editing import plan_edits
from coverfuse.indexing.indexer import Indexer
from coverfuse.indexing.upgrade import is_outdated, upgraded
from coverfuse.io.atomic import LOCK, check_model_folder
from coverfuse.io.index_folder import forget_indexes, is_index
from coverfuse.io.schema import FINGERPRINT
from coverfuse.io.segments import DamagedTracksError
from coverfuse.io.tables import Columns, Source, as_path
from coverfuse.io.tracks import has_own_ids, load_tracks, read_ids
from coverfuse.models.folders import CARD, user_path
from coverfuse.retrieval.selection import model_options, resolve, select_indexed, with_models_of
from coverfuse.runtime.config import (
    Config,
    Folder,
    Folders,
    Modalities,
    config_from,
    documents_options,
)
from coverfuse.runtime.store import Store
from coverfuse.runtime.workers import resources_for


@documents_options
def index(
    tracks: Source | None = None,
    *,
    output: Folder,
    remove: Source | None = None,
    replace: bool = False,
    modalities: Modalities = None,
    columns: Columns | None = None,
    models: Folders = (),
    whisper: Folder | None = None,
    recogniser: Folder | None = None,
    store: Folder | None = None,
    device: str = "auto",
    jobs: int | None = None,
    ray: str | None = None,
) -> pd.DataFrame:
    """Make an index, or change one. ``rank`` and ``Pipeline.open`` take its folder in place of tracks.

    Args:
        tracks: Anything that ``load_tracks`` takes. For an id that is there already, the filled cells take the place
            of the old ones, but another recording does not. With no tracks, every checksum is checked.
        remove: The tracks to delete: a table with an ``id`` column, or a list of ids.
        replace: Put a track whose id is there already in the old one's place, whatever that had.
        output: The index's folder.
        {options}

    Returns:
        Each track's ``id`` and ``status``: added, updated, replaced, removed, unchanged or skipped.

    Example:
        >>> coverfuse.index("demo/tracks.csv", output="index")
        >>> coverfuse.rank("index", queries="demo/audio/00.flac", top=10)
    """
    config = config_from(locals())
    folder, resources = user_path(output), resources_for(config)
    check_model_folder(folder, "index")
    if (tracks is None or remove is not None) and not is_index(folder):
        raise InputError(f"{folder} is no index yet: give the tracks to index")
    is_itself = is_index(tracks) and folder.exists() and folder.samefile(as_path(tracks) or "")
    table = (
        pd.DataFrame({"id": []}, dtype="str") if tracks is None or is_itself else load_tracks(tracks, columns=columns)
    )
    table = identified(table[is_candidate(table)], resources.cache).reset_index(drop=True)
    unwanted = table["id"][:0] if remove is None else read_ids(remove, columns)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        if not (folder / CARD).exists():
            after = Indexer(resolve(config.modalities or BUILT_IN), resources, folder).build(
                table, model_options(config)
            )
            return _as_done(table[["id"]].assign(status="added"), after, table)
        indexer, before = _open_for_writing(folder, config, resources, thorough=table.empty and remove is None)
        removed = _rows_to_remove(before, unwanted, table["id"])
        edits = plan_edits(indexer.opened(before), table, removed, replace=replace, named_by_user=has_own_ids(tracks))
        is_idle = edits.added.empty and not (edits.updated or len(removed) or (before.files and before.files.damaged))
        after = before if is_idle else indexer.change(before, edits)
    if table.empty and remove is None:
        return after.segments.ids[after.segments.live].to_frame("id").assign(status="unchanged").reset_index(drop=True)
    statuses = _as_done(edits.statuses, after, edits.added)
    return pd.concat([unwanted.to_frame("id").assign(status="removed"), statuses], ignore_index=True)


def _open_for_writing(folder: Path, config: Config, resources: Resources, *, thorough: bool) -> tuple[Indexer, Index]:
    if thorough:
        Store(config.store).read_again(folder.glob("*.arrow"))
        forget_indexes()
    found, source = Index.open(folder, resources.cache, even_damaged=True), str(folder)
    modalities = select_indexed(found, source, config, None)
    if len(modalities) < len(found.basis.modalities):
        raise InputError(f"{folder} indexes {', '.join(found.basis.modalities)}: name them all, or none")
    resources = with_models_of(found, source, config, resources)
    if is_outdated(found, source, modalities, resources):
        found = upgraded(Index.open(folder, resources.cache), modalities, resources, folder)
    return Indexer(modalities, resources, folder), found


def _rows_to_remove(index: Index, unwanted: pd.Series, given: pd.Series) -> np.ndarray:
    """Those of the ``unwanted`` ids, and those that damage took, each of which must be unwanted or ``given`` again."""
    segments = index.segments
    rows, lost = segments.rows_with("id", unwanted), index.files.lost() if index.files else np.zeros(0, int)
    if unknown := set(unwanted) - set(segments.ids[rows]):
        raise InputError(f"the index has no track {some(sorted(unknown))}, so nothing was removed")
    if index.files and (left := set(segments.ids[lost[segments.live[lost]]]) - {*unwanted, *given}):
        raise DamagedTracksError(index.files.folder, sorted(left), index.files.damaged)
    return np.union1d(rows, lost)


def _as_done(statuses: pd.DataFrame, after: Index, added: pd.DataFrame) -> pd.DataFrame:
    """With "skipped" for the tracks that were to be ``added``, but could not be read."""
    there = after.segments.ids[after.segments.rows_with(FINGERPRINT, added[FINGERPRINT])]
    is_skipped = statuses["status"].isin(["added", "replaced"]) & ~statuses["id"].astype(object).isin(
        there.astype(object)
    )
    return statuses.assign(status=statuses["status"].mask(is_skipped, "skipped"))
