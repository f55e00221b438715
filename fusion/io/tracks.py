"""The tracks table, from a table, a folder of audio, one audio file or a known data set."""

from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.io import datasets
from coverfuse.io.audio_folders import AUDIO_ENDINGS, read_audio_files, read_audio_folder
from coverfuse.io.subsets import take_subset
from coverfuse.io.tables import Source, as_flags, as_numbers, as_text, read_table, refuse, rename_known, require
from coverfuse.labels import is_candidate, is_query
from coverfuse.models.folders import CARD

MOST_TRACKS = 5_000_000
_LONGEST = {"lyrics": 100_000, "phonemes": 200_000, "description": 20_000, "keywords": 20_000}  # characters
_LONGEST_LINE = 2_000
_LINES = ("id", "work", "dataset", "role", "title", "video_title", "artist", "channel", "language")
CONTENT = (
    "audio",
    "chroma",
    "lyrics",
    "phonemes",
    "title",
    "video_title",
    "artist",
    "channel",
    "description",
    "keywords",
)
_ALIASES = {
    "id": ("track_id", "perf_id"),
    "work": ("work_id", "set_id", "clique", "clique_id"),
    "title": ("perf_title",),
    "artist": ("performer", "perf_artist"),
    "audio": ("path", "file", "audio_path"),
}
_KNOWN = {*_LINES, *CONTENT, "chroma_rate", "instrumental", "ver_id", *(a for v in _ALIASES.values() for a in v)}
_ROLES = {"query": "query", "original": "query", "candidate": "candidate", "cover": "candidate", "both": None}


def load_tracks(source: Source, *, subset: str | None = None) -> pd.DataFrame:
    """The checked tracks table of a DataFrame, a table file, an audio file or folder, a data set or an index.

    Paths in the result are absolute. ``subset`` names a protocol, such as ``"lists"`` or ``"vocal"``.
    """
    if isinstance(source, pd.DataFrame):
        tracks = _check(read_table(source, _KNOWN), Path.cwd())
    else:
        path = Path(source).expanduser()
        tracks = _check(_read(path), path.absolute() if path.is_dir() else path.absolute().parent)
        if "dataset" not in tracks:  # work ids mean something only within a data set
            tracks["dataset"] = (path.resolve() if path.is_dir() else path.resolve().parent).name
    return (take_subset(tracks, subset) if subset else tracks).reset_index(drop=True)


def is_index(source: Source) -> bool:
    folder = None if isinstance(source, pd.DataFrame) else Path(source).expanduser()
    return folder is not None and (folder / CARD).exists() and any(folder.glob("*.tracks.arrow"))


def read_tracks(tracks: Source, queries: Source | None, subset: str | None) -> pd.DataFrame:
    """A catalogue and its queries, if they are other than its own tracks, as one table with roles."""
    table = load_tracks(tracks, subset=subset)
    return table if queries is None else _join_queries(table, load_tracks(queries))


def find_queries(catalogue: pd.DataFrame, queries: pd.DataFrame) -> np.ndarray:
    """Each query's row in the catalogue, or -1. It is a catalogue track if it has its id and nothing in it differs."""
    places = pd.Index(catalogue["id"]).get_indexer(queries["id"])
    content = queries.columns.intersection(CONTENT)
    if (places < 0).any() and content.empty:
        raise InputError(f"the queries {some(queries.loc[places < 0, 'id'])} are not among the tracks")
    for column in content:
        theirs = catalogue.reset_index(drop=True).reindex(places, columns=[column])[column]
        agree = [np.array_equal(ours, other) for ours, other in zip(queries[column], theirs, strict=True)]
        places = np.where(queries[column].isna().to_numpy() | agree, places, -1)
    return places


def _join_queries(catalogue: pd.DataFrame, queries: pd.DataFrame) -> pd.DataFrame:
    queries = queries[is_query(queries)].reset_index(drop=True)
    places = find_queries(catalogue, queries)
    asked, offered = np.isin(np.arange(len(catalogue)), places), is_candidate(catalogue)
    roles = pd.Series(np.where(asked, "query", "candidate")).mask(asked & offered)
    return pd.concat(
        [catalogue.assign(role=roles)[asked | offered], queries[places < 0].assign(role="query")], ignore_index=True
    )


def _read(path: Path) -> pd.DataFrame:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_index(path):
        from coverfuse.indexing.index import FINGERPRINT, open_index

        found = open_index(path).tracks().drop(columns=FINGERPRINT)
    elif path.is_dir():
        found = datasets.read_folder(path)
        if found is None and (path / "tracks.csv").exists():
            return read_table(path / "tracks.csv", _KNOWN)
        found = read_audio_folder(path) if found is None else found
    elif path.suffix.lower() in AUDIO_ENDINGS:
        found = read_audio_files([path], path.parent)
    elif (found := datasets.read_file(path)) is None:
        return datasets.complete_shs100k(read_table(path, _KNOWN))
    table = read_table(found, _KNOWN)
    table.attrs["source"] = str(path)
    return table


def _check(table: pd.DataFrame, folder: Path) -> pd.DataFrame:
    if len(table) > MOST_TRACKS:
        raise InputError(f"{table.attrs['source']}: more than the limit of {MOST_TRACKS:,} tracks")
    table = rename_known(table, _ALIASES)
    for column in table.columns.intersection([*_LINES, *_LONGEST]):
        table[column] = as_text(table[column].map(_joined) if table[column].dtype == object else table[column])
        longest = _LONGEST.get(column, _LONGEST_LINE)
        refuse(table, table[column].str.len() > longest, f"{column} is longer than the limit of {longest:,} characters")
    require(table, "id")
    empty = table[table.columns.intersection(["work", *CONTENT])].isna().all(axis=1)
    table = table[~(empty & (table["id"].str.lower() == "total"))]  # a spreadsheet's last row
    refuse(table, table["id"].duplicated(), "is there twice", "id")
    for column in table.columns.intersection(["id", "work", "title"]):
        refuse(table, table[column].str.contains("\n"), "runs over several lines: is a quote left open?", column)
    for column in table.columns.intersection(["audio", "chroma"]):
        table[column] = pd.Series([_source(value, folder) for value in table[column]], table.index, object)
    if "chroma" in table and table["chroma"].notna().any():
        table["chroma_rate"] = as_numbers(table, "chroma_rate") if "chroma_rate" in table else np.nan
        unknown = table["chroma"].notna() & ~table["chroma_rate"].between(0.1, 1000)
        refuse(table, unknown, "chroma needs a chroma_rate: its frames a second, from 0.1 to 1000")
    if "instrumental" in table:
        table["instrumental"] = as_flags(table, "instrumental")
    if "language" in table:
        table["language"] = table["language"].str.lower().str.replace("[-_].*", "", regex=True)
    if "phonemes" in table:
        refuse(table, table["phonemes"].str.fullmatch("[^a-z\u00e6-\u03ff]*"), "is not IPA", "phonemes")
    if "role" in table:
        roles = table["role"].str.lower()
        refuse(table, roles.notna() & ~roles.isin(_ROLES), f"is not one of {', '.join(_ROLES)}", "role")
        table["role"] = roles.map(_ROLES)
    return table


def _joined(value: object) -> object:
    """A list of phones or keywords, as Parquet and Python can hold, as text."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else value


def _source(value: object, folder: Path) -> str | np.ndarray | None:
    if isinstance(value, np.ndarray | list):
        return np.array(list(value)) if len(value) else None
    if pd.isna(value) or not str(value).strip():
        return None
    return str(folder / Path(str(value).strip().replace("\\", "/")).expanduser())
