"""``index``: keep a catalogue ready for queries."""

import pandas as pd

from coverfuse.indexing.updating import update_index
from coverfuse.io.tables import Columns, Source
from coverfuse.models.folders import user_path
from coverfuse.runtime.config import Folder, Folders, Modalities, config_from, documents_options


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
    return update_index(user_path(output), tracks, remove, config, replace=replace)
