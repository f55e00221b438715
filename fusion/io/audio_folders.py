"""A folder of audio as a tracks table. One level of subfolders are works; a deeper tree is a library."""

import os
from collections import Counter
from pathlib import Path

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.metadata.file_names import title_of_file
from coverfuse.io.folders import files_below

_ENDINGS = "wav flac mp3 m4a ogg oga opus mp4 webm aac aif aiff mkv wma caf wv ape mka mov avi flv amr ac3"
AUDIO_ENDINGS = {f".{ending}" for ending in _ENDINGS.split()}


def read_audio_folder(folder: Path) -> pd.DataFrame:
    if not (files := files_below(folder, AUDIO_ENDINGS)):
        raise InputError(f"{folder}: no audio files ({', '.join(sorted(AUDIO_ENDINGS))}) and no known data set")
    return read_audio_files(files, folder)


def read_audio_files(files: list[Path], folder: Path, *, works: bool = True) -> pd.DataFrame:
    """Ids are paths within ``folder``, without their ending unless two files would then share one."""
    from coverfuse.features.decoding import read_tags

    places = [Path(os.fsencode(file.relative_to(folder)).decode(errors="replace")) for file in files]
    stems, depths = Counter(place.with_suffix("") for place in places), [len(place.parts) for place in places]
    labelled = works and depths.count(2) > sum(depth > 2 for depth in depths)  # else, as in Artist/Album/song
    rows = []
    for file, place in zip(files, places, strict=True):
        tags = read_tags(file)
        rows.append(
            {
                "id": (place.with_suffix("") if stems[place.with_suffix("")] == 1 else place).as_posix(),
                "work": place.parts[0] if labelled and len(place.parts) > 1 else None,
                "audio": str(file.absolute()),
                # Whoever sorted files into works named them knowing the answer.
                "title": tags.get("title") or (None if labelled else title_of_file(place)),
                "artist": tags.get("artist"),
            }
        )
    return pd.DataFrame(rows, dtype=object).dropna(axis=1, how="all")
