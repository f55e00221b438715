"""The field's data sets, recognised by their layout. Nothing that gives a label away becomes a feature."""

import json
import re
from pathlib import Path

import pandas as pd

from coverfuse.errors import InputError, first_line
from coverfuse.io.audio_folders import AUDIO_ENDINGS, read_audio_folder
from coverfuse.io.subsets import take_subset
from coverfuse.io.tables import as_text, read_table

_DA_TACOS_FEATURES = ("hpcp", "crema", "cens", "single_files")  # in order of preference
_DA_TACOS_RATE = 44100 / 512  # frames a second, for all of them
_DA_TACOS_FILE = re.compile(r"da-tacos_(\w+)_subset_metadata\.json")
_DA_TACOS_FOLDER = re.compile(r"da-tacos_(\w+)_subset_(hpcp|crema|cens|single_files)")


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
    if (folder / "SHS100K-TEST").exists():
        return _shs100k(folder / "SHS100K-TEST")
    if "sinhala" in folder.resolve().name.lower() and not (folder / "tracks.csv").exists():
        tracks = read_audio_folder(folder)
        return take_subset(tracks, "originals") if tracks["id"].str.contains("(?i)original").any() else tracks
    return None


def read_file(path: Path) -> pd.DataFrame | None:
    """The tracks of a Da-TACOS metadata file or an SHS100K split; None for any other file."""
    if named := _DA_TACOS_FILE.fullmatch(path.name):
        return _da_tacos(path.absolute().parent.parent, named[1])
    return _shs100k(path) if re.fullmatch("SHS100K-(TRAIN|VAL|TEST)", path.name) else None


def _covers80(root: Path) -> pd.DataFrame:
    """Only the files on the two lists count. Their names and tags give the answer, so there are no titles."""
    rows = [
        {"id": name, "work": name.split("/")[0], "audio": str(root.absolute() / f"{name}.mp3"), "list": str(number)}
        for number in (1, 2)
        for line in (root / f"list{number}.list").read_text(encoding="utf-8-sig").splitlines()
        if (name := line.strip().removesuffix(".mp3"))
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
    files = {file.stem: file for file in split.absolute().parent.rglob("*") if file.suffix.lower() in AUDIO_ENDINGS}
    return tracks.assign(audio=tracks["id"].map(files)) if files else tracks


def _tab_separated(path: Path, columns: list[str]) -> pd.DataFrame:
    rows = [
        line.split("\t")[: len(columns)] for line in path.read_text(encoding="utf-8-sig").splitlines() if line.strip()
    ]
    if not rows or min(map(len, rows)) < len(columns):
        raise InputError(f"{path}: every line must start with {', '.join(columns)}, separated by tabs")
    return pd.DataFrame(rows, columns=columns)


def complete_shs100k(table: pd.DataFrame) -> pd.DataFrame:
    """Give ids to a table of SHS100K's ``set_id`` and ``ver_id``. Any other table is left as it is."""
    if "id" in table or not {"set_id", "ver_id"} <= set(table):
        return table
    table = table.assign(id=as_text(table["set_id"]) + "_" + as_text(table["ver_id"]), dataset="shs100k")
    return table.drop(columns="ver_id")
