"""``index``: keep a catalogue ready for queries."""

from pathlib import Path

import pandas as pd
from filelock import FileLock

from coverfuse.data.identity import fingerprints
from coverfuse.data.queries import is_candidate
from coverfuse.errors import InputError
from coverfuse.features.registry import BUILT_IN
from coverfuse.features.resources import Resources
from coverfuse.indexing.index import Index
from coverfuse.io.atomic import LOCK, check_model_folder
from coverfuse.io.index_folder import is_index
from coverfuse.io.schema import FINGERPRINT
from coverfuse.io.tables import Columns, Source, as_path
from coverfuse.io.tracks import load_tracks
from coverfuse.models.folders import CARD, user_path
from coverfuse.retrieval.indexer import Indexer
from coverfuse.retrieval.selection import model_options, resolve, select_indexed, with_models_of
from coverfuse.retrieval.upgrade import is_outdated, upgraded
from coverfuse.runtime.config import (
    Config,
    Folder,
    Folders,
    Modalities,
    config_from,
    documents_options,
)
from coverfuse.runtime.workers import resources_for


@documents_options
def index(
    tracks: Source,
    *,
    output: Folder,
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
    """Make an index, or add tracks to one. ``rank`` and ``Pipeline.open`` take its folder in place of tracks.

    Args:
        tracks: Anything that ``load_tracks`` takes. A track whose id is there already replaces it, if anything in it
            has changed. The index itself adds nothing, and converts an index of an earlier release in place.
        output: The index's folder.
        {options}

    Returns:
        Each track's ``id`` and ``status``: added, replaced, unchanged or skipped.

    Example:
        >>> coverfuse.index("demo/tracks.csv", output="index")
        >>> coverfuse.rank("index", queries="demo/audio/00.flac", top=10)
    """
    config = config_from(locals())
    folder, resources = user_path(output), resources_for(config)
    check_model_folder(folder, "index")
    table = load_tracks(tracks, columns=columns)
    table = table[is_candidate(table)]
    is_itself = is_index(tracks) and folder.exists() and folder.samefile(as_path(tracks) or "")
    table[FINGERPRINT] = None if is_itself else fingerprints(table, resources.cache)
    folder.mkdir(parents=True, exist_ok=True)
    with FileLock(folder / LOCK):
        if (folder / CARD).exists():
            indexer, before = _open_for_writing(folder, config, resources)
            known = before.segments.labels[before.segments.live]
            unchanged = _among(table, known, "id" if is_itself else FINGERPRINT)
            after = before if unchanged.all() else indexer.grow(before, table[~unchanged])
        else:
            known, unchanged = table[:0], pd.Series(False, table.index)
            indexer = Indexer(resolve(config.modalities or BUILT_IN), resources, folder)
            after = indexer.build(table, model_options(config))
    status = pd.Series("added", table.index).mask(_among(table, known, "id"), "replaced")
    status[~_among(table, after.segments.labels[after.segments.live], FINGERPRINT)] = "skipped"
    status[unchanged] = "unchanged"
    return table[["id"]].assign(status=status).reset_index(drop=True)


def _open_for_writing(folder: Path, config: Config, resources: Resources) -> tuple[Indexer, Index]:
    found, source = Index.open(folder), str(folder)
    modalities = select_indexed(found, source, config, None)
    if len(modalities) < len(found.basis.modalities):
        raise InputError(f"{folder} indexes {', '.join(found.basis.modalities)}: name them all, or none")
    resources = with_models_of(found, source, config, resources)
    if is_outdated(found, source, modalities, resources):
        found = upgraded(found, modalities, resources, folder)
    return Indexer(modalities, resources, folder), found


def _among(tracks: pd.DataFrame, others: pd.DataFrame, column: str) -> pd.Series:
    return tracks[column].astype(object).isin(others[column].astype(object))  # Arrow's text is slow at this
