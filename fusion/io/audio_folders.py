"""A folder of audio as a tracks table. A subfolder is a work."""

import os
from collections import Counter
from pathlib import Path

import pandas as pd

from coverfuse.errors import InputError
from coverfuse.features.metadata.file_names import title_of_file

AUDIO_ENDINGS = {
    ".wav",
    ".flac",
    ".mp3",
    ".m4a",
    ".ogg",
    ".oga",
    ".opus",
    ".mp4",
    ".webm",
    ".aac",
    ".aif",
    ".aiff",
    ".mkv",
    ".wma",
    ".caf",
    ".wv",
    ".ape",
    ".mka",
    ".mov",
    ".avi",
    ".flv",
    ".amr",
    ".ac3",
}


def read_audio_folder(folder: Path) -> pd.DataFrame:
    files, seen = [], set()
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        looped = (real := Path(parent).resolve()) in seen
        seen.add(real)
        subfolders[:] = [] if looped else sorted(name for name in subfolders if not name.startswith("."))
        files += [] if looped else [Path(parent, name) for name in sorted(names) if not name.startswith(".")]
    files = [file for file in files if file.suffix.lower() in AUDIO_ENDINGS]
    if not files:
        raise InputError(f"{folder}: no audio files ({', '.join(sorted(AUDIO_ENDINGS))}) and no known data set")
    return read_audio_files(files, folder)


def read_audio_files(files: list[Path], folder: Path, *, works: bool = True) -> pd.DataFrame:
    """Ids are paths within ``folder``, without their ending unless two files would then share one."""
    from coverfuse.features.decoding import read_tags

    places = [Path(os.fsencode(file.relative_to(folder)).decode(errors="replace")) for file in files]
    stems = Counter(place.with_suffix("") for place in places)
    labelled = works and any(len(place.parts) > 1 for place in places)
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
