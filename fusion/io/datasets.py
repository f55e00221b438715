"""Readers for the field's data sets, recognised by their layout. Nothing that gives a label away becomes a feature."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, first_line
from coverfuse.io.audio_folders import read_audio_folder
from coverfuse.io.documents import read_json
from coverfuse.io.folders import files_below
from coverfuse.io.media_files import AUDIO_ENDINGS
from coverfuse.io.subsets import is_original, take_subset
from coverfuse.io.tables import as_text, read_table
from coverfuse.io.text import ending, opening_lines, read_lines, read_text

_DA_TACOS_FEATURES = ("hpcp", "crema", "cens", "single_files")  # its kinds of feature folder, in order of preference
_DA_TACOS_RATE = 44100 / 512  # frames a second, for every kind
_DA_TACOS_METADATA_NAME = re.compile(r"da-tacos_(?P<subset>\w+)_subset_metadata\.json")
_DA_TACOS_FOLDER_NAME = re.compile(r"da-tacos_(?P<subset>\w+)_subset_(?P<feature>hpcp|crema|cens|single_files)")
_SHS100K_RATE = 44100 / 1024 / 20  # frames a second, as SHS100K2's util/hpcp.py makes them
_DISCOGS_VI_ENDINGS = (".train", ".val", ".test", ".json")  # of its splits and of the whole set
_DISCOGS_VI_START = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\[\s*\{[^{}]*"version_id"')  # {"CLIQUE": [{... "version_id"


def read_folder(folder: Path) -> pd.DataFrame | None:
    """Read the tracks of Covers80, Da-TACOS, SHS100K or the Sinhala set. Return None for any other folder."""
    for root in (folder, folder / "covers32k", folder / "coversongs" / "covers32k"):
        if (root / "list1.list").exists() and (root / "list2.list").exists():
            return _read_covers80(root)

    resolved = folder.resolve()
    if match := _DA_TACOS_FOLDER_NAME.fullmatch(resolved.name):
        return _read_da_tacos(resolved.parent, match["subset"], match["feature"])
    for subset in ("benchmark", "coveranalysis"):
        if _da_tacos_metadata_path(folder, subset).exists():
            return _read_da_tacos(folder, subset)

    for split_folder in (folder, folder / "meta"):
        if (split_folder / "SHS100K-TEST").exists():
            return _read_shs100k(split_folder / "SHS100K-TEST")

    if "sinhala" in resolved.name.lower() and not (folder / "tracks.csv").exists():
        return _read_sinhala(folder)
    return None


def read_file(path: Path) -> pd.DataFrame | None:
    """Read the tracks of a Da-TACOS metadata file, or of a split of SHS100K or Discogs-VI. Return None otherwise."""
    if match := _DA_TACOS_METADATA_NAME.fullmatch(path.name):
        return _read_da_tacos(path.absolute().parent.parent, match["subset"])
    if ending(path) in _DISCOGS_VI_ENDINGS and _DISCOGS_VI_START.match("".join(opening_lines(path))):
        return _read_discogs_vi(path)
    if re.fullmatch("SHS100K-(TRAIN|VAL|TEST)", path.name):
        return _read_shs100k(path)
    return None


def complete_shs100k(table: pd.DataFrame) -> pd.DataFrame:
    """Give ids to a table that has SHS100K's ``set_id`` and ``ver_id``. Any other table is returned as it is."""
    if "id" in table or not {"set_id", "ver_id"} <= set(table):
        return table
    ids = as_text(table["set_id"]) + "_" + as_text(table["ver_id"])
    return table.assign(id=ids, dataset="shs100k").drop(columns="ver_id")


def _read_covers80(root: Path) -> pd.DataFrame:
    """Read the tracks on Covers80's two lists, and no other files.

    The tracks get no titles, because the files' names and tags give the answer away.
    """
    rows = []
    for list_number in ("1", "2"):
        for line in read_lines(root / f"list{list_number}.list"):
            name = line.removesuffix(".mp3")
            audio = root.absolute() / f"{name}.mp3"
            rows.append({"id": name, "work": name.split("/")[0], "audio": str(audio), "list": list_number})
    return pd.DataFrame(rows).assign(dataset="covers80")


def _read_sinhala(folder: Path) -> pd.DataFrame:
    """Read a folder of audio. If each work has one original, as in the Sinhala set, those are the queries."""
    tracks = read_audio_folder(folder)
    if "work" not in tracks:
        return tracks
    originals_per_work = is_original(tracks).groupby(tracks["work"]).sum()
    return take_subset(tracks, "originals") if (originals_per_work == 1).all() else tracks


def _da_tacos_metadata_path(root: Path, subset: str) -> Path:
    return root / "da-tacos_metadata" / f"da-tacos_{subset}_subset_metadata.json"


def _read_da_tacos(root: Path, subset: str, feature: str | None = None) -> pd.DataFrame:
    """Read a subset of Da-TACOS, with chroma from the folder of ``feature``, or else from the best folder there is."""
    path = _da_tacos_metadata_path(root, subset)
    rows = []
    try:
        for work, performances in json.loads(path.read_bytes()).items():
            for track, tags in performances.items():
                rows.append((track, work, tags.get("perf_title"), tags.get("perf_artist"), tags.get("instrumental")))
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: not Da-TACOS metadata ({first_line(error)})") from error
    tracks = pd.DataFrame(rows, columns=["id", "work", "title", "artist", "instrumental"], dtype=object)

    # A track that is alone in its work is one of the set's noise tracks, which are never queries.
    has_cover = tracks["work"].duplicated(keep=False)
    tracks["role"] = has_cover.map({True: None, False: "candidate"})

    kinds = [feature] if feature else _DA_TACOS_FEATURES
    for kind in kinds:
        folder = root.absolute() / f"da-tacos_{subset}_subset_{kind}"
        if folder.is_dir():
            suffix = "" if kind == "single_files" else f"_{kind}"
            tracks["chroma"] = [folder / f"{work}{suffix}" / f"{track}{suffix}.h5" for track, work, *_ in rows]
            tracks["chroma_rate"] = _DA_TACOS_RATE
            break
    return tracks.assign(dataset="da-tacos")


def _read_shs100k(split: Path) -> pd.DataFrame:
    """Read a split of SHS100K, with the titles, chroma and audio that lie near it.

    A split names versions by set and number, and the file ``list`` beside it has their titles. Neither has a header.
    """
    tracks = _read_tab_separated(split, ["set_id", "ver_id"])
    titles_path = split.with_name("list")
    if titles_path.exists():
        titles = _read_tab_separated(titles_path, ["set_id", "ver_id", "title", "artist"])
        tracks = tracks.merge(titles.drop_duplicates(["set_id", "ver_id"]), how="left")
    tracks = complete_shs100k(read_table(tracks, ()).cells)

    root = split.absolute().parent
    if root.name == "meta":
        root = root.parent
    files = files_below(root)
    chroma_by_id = _chroma_files_by_stem(files)
    if chroma_by_id:
        tracks = tracks.assign(chroma=tracks["id"].map(chroma_by_id), chroma_rate=_SHS100K_RATE)
    return _with_audio(tracks, "id", files)


def _chroma_files_by_stem(files: list[Path]) -> dict[str, Path]:
    """Pick the .npy files that hold chroma, by looking into one file of each folder.

    Their names do not tell, because files of 2DFM features and of embeddings are named alike.
    """
    array_files = [file for file in files if file.suffix == ".npy"]
    sample_by_folder = {file.parent: file for file in array_files}
    chroma_folders = {folder for folder, sample in sample_by_folder.items() if _is_chroma(sample)}
    return {file.stem: file for file in array_files if file.parent in chroma_folders}


def _is_chroma(file: Path) -> bool:
    """Check whether a .npy file holds an array of shape (frames, 12) or (12, frames)."""
    try:
        shape = np.lib.format.open_memmap(file, mode="r").shape
    except (ValueError, OSError):
        return False
    return len(shape) == 2 and 12 in shape


def _read_discogs_vi(path: Path) -> pd.DataFrame:
    """Read a "light" file of Discogs-VI, which holds ``{clique: [{version_id, track_title, youtube_id}]}``."""
    rows = []
    try:
        for clique, versions in read_json(path).items():
            rows += [version | {"work": clique} for version in versions]
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a light file of Discogs-VI ({first_line(error)})") from error
    tracks = pd.DataFrame(rows).drop_duplicates("version_id").assign(dataset="discogs-vi")
    if "youtube_id" not in tracks:
        return tracks
    return _with_audio(tracks, "youtube_id", files_below(path.absolute().parent))


def _with_audio(tracks: pd.DataFrame, stem_column: str, files: list[Path]) -> pd.DataFrame:
    """Add an ``audio`` column, if any of the files is audio that is named after a cell of ``stem_column``."""
    audio_by_stem = {file.stem: file for file in files if file.suffix.lower() in AUDIO_ENDINGS}
    audio = tracks[stem_column].map(audio_by_stem)
    return tracks.assign(audio=audio) if audio.notna().any() else tracks


def _read_tab_separated(path: Path, columns: list[str]) -> pd.DataFrame:
    """Read the first fields of each line of a file that has no header, as these ``columns``."""
    rows = [line.split("\t")[: len(columns)] for line in read_text(path).splitlines() if line.strip()]
    if not rows or min(map(len, rows)) < len(columns):
        raise InputError(f"{path}: every line must start with {', '.join(columns)}, separated by tabs")
    return pd.DataFrame(rows, columns=columns)
