"""The field's data sets, recognised by their layout. Nothing that gives a label away becomes a feature."""

import contextlib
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
from coverfuse.io.subsets import are_originals, take_subset
from coverfuse.io.tables import as_text, read_table
from coverfuse.io.text import ending, opening_lines, read_lines, read_text

_DA_TACOS_FEATURES = ("hpcp", "crema", "cens", "single_files")  # in order of preference
_DA_TACOS_RATE = 44100 / 512  # frames a second, for all of them
_DA_TACOS_FILE = re.compile(r"da-tacos_(\w+)_subset_metadata\.json")
_DA_TACOS_FOLDER = re.compile(r"da-tacos_(\w+)_subset_(hpcp|crema|cens|single_files)")
_SHS100K_RATE = 44100 / 1024 / 20  # as SHS100K2's util/hpcp.py makes its frames
_DISCOGS_VI = re.compile(r'\s*\{\s*"[^"]*"\s*:\s*\[\s*\{[^{}]*"version_id"')


def read_folder(folder: Path) -> pd.DataFrame | None:
    """The tracks of Covers80, Da-TACOS, SHS100K or the Sinhala set; None for any other folder."""
    for root in (folder, folder / "covers32k", folder / "coversongs" / "covers32k"):
        if (root / "list1.list").exists() and (root / "list2.list").exists():
            return _covers80(root)
    if named := _DA_TACOS_FOLDER.fullmatch(folder.resolve().name):
        return _da_tacos(folder.resolve().parent, named[1], named[2])
    for subset in ("benchmark", "coveranalysis"):
        if _da_tacos_metadata(folder, subset).exists():
            return _da_tacos(folder, subset)
    for lists in (folder, folder / "meta"):
        if (lists / "SHS100K-TEST").exists():
            return _shs100k(lists / "SHS100K-TEST")
    if "sinhala" in folder.resolve().name.lower() and not (folder / "tracks.csv").exists():
        tracks = read_audio_folder(folder)
        is_the_set = "work" in tracks and (are_originals(tracks).groupby(tracks["work"]).sum() == 1).all()
        return take_subset(tracks, "originals") if is_the_set else tracks
    return None


def read_file(path: Path) -> pd.DataFrame | None:
    """The tracks of a Da-TACOS metadata file, or of a split of SHS100K or Discogs-VI; None for any other file."""
    if named := _DA_TACOS_FILE.fullmatch(path.name):
        return _da_tacos(path.absolute().parent.parent, named[1])
    if ending(path) in (".train", ".val", ".test", ".json") and _DISCOGS_VI.match("".join(opening_lines(path))):
        return _discogs_vi(path)
    return _shs100k(path) if re.fullmatch("SHS100K-(TRAIN|VAL|TEST)", path.name) else None


def _covers80(root: Path) -> pd.DataFrame:
    """Only the files on the two lists count. Their names and tags give the answer, so there are no titles."""
    rows = [
        {"id": name, "work": name.split("/")[0], "audio": str(root.absolute() / f"{name}.mp3"), "list": str(number)}
        for number in (1, 2)
        for name in (line.removesuffix(".mp3") for line in read_lines(root / f"list{number}.list"))
    ]
    return pd.DataFrame(rows).assign(dataset="covers80")


def _da_tacos_metadata(root: Path, subset: str) -> Path:
    return root / "da-tacos_metadata" / f"da-tacos_{subset}_subset_metadata.json"


def _da_tacos(root: Path, subset: str, feature: str | None = None) -> pd.DataFrame:
    path = _da_tacos_metadata(root, subset)
    try:
        rows = [
            (track, work, about.get("perf_title"), about.get("perf_artist"), about.get("instrumental"))
            for work, performances in json.loads(path.read_bytes()).items()
            for track, about in performances.items()
        ]
    except (OSError, ValueError, AttributeError) as error:
        raise InputError(f"{path}: not Da-TACOS metadata ({first_line(error)})") from error
    tracks = pd.DataFrame(rows, columns=["id", "work", "title", "artist", "instrumental"], dtype=object)
    tracks["role"] = tracks["work"].duplicated(keep=False).map({True: None, False: "candidate"})  # noise tracks
    for kind in [feature] if feature else _DA_TACOS_FEATURES:
        if (folder := root.absolute() / f"da-tacos_{subset}_subset_{kind}").is_dir():
            end = "" if kind == "single_files" else f"_{kind}"
            files = [folder / f"{work}{end}" / f"{track}{end}.h5" for track, work, *_ in rows]
            tracks["chroma"] = files
            tracks["chroma_rate"] = _DA_TACOS_RATE
            break
    return tracks.assign(dataset="da-tacos")


def _shs100k(split: Path) -> pd.DataFrame:
    """A split names versions by set and number; ``list`` beside it has their titles. Both lack a header."""
    tracks = _tab_separated(split, ["set_id", "ver_id"])
    if (listing := split.with_name("list")).exists():
        titles = _tab_separated(listing, ["set_id", "ver_id", "title", "artist"]).drop_duplicates(["set_id", "ver_id"])
        tracks = tracks.merge(titles, how="left")
    tracks = complete_shs100k(read_table(tracks, ()).cells)
    home = split.absolute().parent
    files = files_below(home.parent if home.name == "meta" else home)
    arrays = {file.parent: file for file in files if file.suffix == ".npy"}  # 2DFM and embeddings are named alike
    chroma = {folder for folder, file in arrays.items() if _is_chroma(file)}
    hpcp = {file.stem: file for file in files if file.suffix == ".npy" and file.parent in chroma}
    tracks = tracks.assign(chroma=tracks["id"].map(hpcp), chroma_rate=_SHS100K_RATE) if hpcp else tracks
    return _with_audio(tracks, "id", files)


def _is_chroma(file: Path) -> bool:
    with contextlib.suppress(ValueError, OSError):
        return len(shape := np.lib.format.open_memmap(file, mode="r").shape) == 2 and 12 in shape
    return False


def _discogs_vi(path: Path) -> pd.DataFrame:
    """A light file: ``{clique: [{version_id, track_title, youtube_id}]}``."""
    try:
        rows = [version | {"work": clique} for clique, versions in read_json(path).items() for version in versions]
    except (TypeError, AttributeError) as error:
        raise InputError(f"{path}: not a light file of Discogs-VI ({first_line(error)})") from error
    tracks = pd.DataFrame(rows).drop_duplicates("version_id").assign(dataset="discogs-vi")
    return _with_audio(tracks, "youtube_id", files_below(path.absolute().parent)) if "youtube_id" in tracks else tracks


def _with_audio(tracks: pd.DataFrame, named_by: str, files: list[Path]) -> pd.DataFrame:
    audio = tracks[named_by].map({file.stem: file for file in files if file.suffix.lower() in AUDIO_ENDINGS})
    return tracks.assign(audio=audio) if audio.notna().any() else tracks


def _tab_separated(path: Path, columns: list[str]) -> pd.DataFrame:
    rows = [line.split("\t")[: len(columns)] for line in read_text(path).splitlines() if line.strip()]
    if not rows or min(map(len, rows)) < len(columns):
        raise InputError(f"{path}: every line must start with {', '.join(columns)}, separated by tabs")
    return pd.DataFrame(rows, columns=columns)


def complete_shs100k(table: pd.DataFrame) -> pd.DataFrame:
    """Give ids to a table of SHS100K's ``set_id`` and ``ver_id``. Any other table is left as it is."""
    if "id" in table or not {"set_id", "ver_id"} <= set(table):
        return table
    table = table.assign(id=as_text(table["set_id"]) + "_" + as_text(table["ver_id"]), dataset="shs100k")
    return table.drop(columns="ver_id")
