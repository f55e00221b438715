"""What to call a track when a person reads of it."""

from pathlib import PurePath

import pandas as pd

from coverfuse.features.metadata.file_names import title_of_file
from coverfuse.io.index_folder import is_index, read_index
from coverfuse.io.tables import Columns, Source, as_path
from coverfuse.io.tracks import read_source


def names_of(tracks: pd.DataFrame) -> pd.Series:
    """Return, by id, each track's title or else its file's name, with the id added wherever that says more."""
    names = {}
    cells = tracks.reindex(columns=["id", "title", "video_title", "audio"]).to_numpy(object)
    for track_id, title, video_title, audio in cells:
        file_name = PurePath(audio).name if isinstance(audio, str) else None
        name = next((text for text in (title, video_title, file_name) if isinstance(text, str)), track_id)
        id_as_title = title_of_file(f"{track_id}.x")  # the ending keeps a dot in the id from being taken for one
        if id_as_title not in (name, title_of_file(name)):
            names[track_id] = f"{name} ({track_id})"
        else:
            names[track_id] = track_id if "/" in track_id else name
    return pd.Series(names, dtype="str")


def find_names(ids: pd.Series, source: Source | None, columns: Columns | None) -> pd.Series:
    """Replace these ids with the names of a source's tracks. An id that the source lacks stays as it is."""
    if source is None or ids.empty:
        return ids
    folder = as_path(source)
    if folder and is_index(folder):
        segments = read_index(folder).segments
        tracks = segments.tracks(segments.rows_with("id", ids))
    else:
        tracks = read_source(source, columns=columns, strict=False)
    return ids.map(names_of(tracks[tracks["id"].isin(ids)])).fillna(ids)
