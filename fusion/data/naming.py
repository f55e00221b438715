"""What to call a track when a person reads of it."""

from pathlib import PurePath

import pandas as pd

from coverfuse.features.metadata.file_names import title_of_file
from coverfuse.io.index_folder import is_index, read_index
from coverfuse.io.tables import Columns, Source, as_path
from coverfuse.io.tracks import read_source


def names_of(tracks: pd.DataFrame) -> pd.Series:
    """By id: its title, or else its file's name, with the id wherever that says more."""
    names = {}
    for track, title, video, audio in tracks.reindex(columns=["id", "title", "video_title", "audio"]).to_numpy(object):
        texts = title, video, PurePath(audio).name if isinstance(audio, str) else None
        name = next((text for text in texts if isinstance(text, str)), track)
        is_in_id = title_of_file(f"{track}.x") in (name, title_of_file(name))
        names[track] = (track if "/" in track else name) if is_in_id else f"{name} ({track})"
    return pd.Series(names, dtype="str")


def find_names(ids: pd.Series, source: Source | None, columns: Columns | None) -> pd.Series:
    """For these ids of the tracks in a source. Those that it lacks stay as they are."""
    if source is None or ids.empty:
        return ids
    if (folder := as_path(source)) and is_index(folder):
        segments = read_index(folder).segments
        tracks = segments.tracks(segments.rows_with("id", ids))
    else:
        tracks = read_source(source, columns=columns, strict=False)
    return ids.map(names_of(tracks[tracks["id"].isin(ids)])).fillna(ids)
