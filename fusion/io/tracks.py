"""The tracks table, from a table, audio files or waveforms, a known data set or an index."""

import logging
import os
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.io import datasets
from coverfuse.io.audio_folders import AUDIO_ENDINGS, read_audio_files, read_audio_folder
from coverfuse.io.folders import as_it_is_spelt
from coverfuse.io.index_folder import is_index, read_index
from coverfuse.io.schema import CONTENT, FILES, TRACK_COLUMNS
from coverfuse.io.subsets import take_subset
from coverfuse.io.tables import Columns, Source, Table, as_path, as_text, given_columns, read_table
from coverfuse.models.folders import user_path

MOST_TRACKS = 5_000_000
_ALIASES = {column.name: column.aliases for column in TRACK_COLUMNS}
_KNOWN = {"ver_id", *_ALIASES, *(alias for aliases in _ALIASES.values() for alias in aliases)}
_ROLES = {"query": "query", "original": "query", "candidate": "candidate", "cover": "candidate", "both": None}
log = logging.getLogger(__name__)


def load_tracks(source: Source, *, subset: str | None = None, columns: Columns | None = None) -> pd.DataFrame:
    """Read and check a table of tracks. Every function that takes tracks does this itself.

    Args:
        source: A DataFrame or a table file; an audio file, a folder or a list of them; a waveform as
            ``(samples, rate)``, a list of those or a dict by id; a known data set's folder; or an index.
        subset: A protocol, such as "lists" or "vocal".
        columns: Which column has which role, where its name is not a usual one, such as ``{"id": "msd_id"}``.

    Returns:
        A row for each track, under our column names and with absolute paths.

    Example:
        >>> tracks = coverfuse.load_tracks("demo/tracks.csv")
    """
    return read_source(source, subset=subset, columns=columns, strict=True)


def read_source(source: Source, *, subset: str | None = None, columns: Columns | None, strict: bool) -> pd.DataFrame:
    """``load_tracks``. Unless ``strict``, the ``columns`` may be meant for another of the command's tables."""
    path, given = as_path(source), given_columns(columns, _ALIASES)
    known = _KNOWN.union(*given.values())
    table, is_users = _read(path, known) if path else (read_table(_in_memory(source), known), True)
    if is_users:
        table = _name_roles(table, given, strict=strict)
    folder = Path.cwd() if not path else path.absolute() if path.is_dir() else path.absolute().parent
    tracks = _check(table.rename_known(_ALIASES), folder)
    if "dataset" in tracks and "work" in tracks and not is_index(path):
        tracks["work"] = _works_apart(tracks)
    if path and "dataset" not in tracks:  # work ids mean something only within a data set
        tracks["dataset"] = (path.resolve() if path.is_dir() else path.resolve().parent).name
    return (take_subset(tracks, subset) if subset else tracks).reset_index(drop=True)


def read_ids(source: Source, columns: Columns | None) -> pd.Series:
    """The ``id`` column of a table, or a list of ids."""
    source = {"id": list(source)} if isinstance(source, list | tuple | set | pd.Series) else source
    given = given_columns(columns, ["id"])
    table = read_table(source, _KNOWN.union(*given.values())).name_roles(given, strict=False).rename_known(_ALIASES)
    table.require("id", advice="; name it with --column id=NAME")
    return as_text(table["id"]).drop_duplicates()


def has_own_ids(source: Source | None) -> bool:
    """Whether the tracks' ids were chosen for them, and are not just their files' names or their places in a list."""
    if not (path := as_path(source)):
        return isinstance(source, pd.DataFrame | Mapping) or (
            isinstance(source, list) and isinstance(source[0], Mapping)
        )
    return (
        is_index(path) or (path / "tracks.csv").exists() or not (path.is_dir() or path.suffix.lower() in AUDIO_ENDINGS)
    )


def _read(path: Path, known: set[str]) -> tuple[Table, bool]:
    """The table, and whether its columns are the user's."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_index(path):
        found = read_index(path).segments.tracks().filter(regex="^[^@]")
    elif path.is_dir():
        found = datasets.read_folder(path)
        if found is None and (path / "tracks.csv").exists():
            return read_table(path / "tracks.csv", known), True
        found = read_audio_folder(path) if found is None else found
    elif path.suffix.lower() in AUDIO_ENDINGS:
        found = read_audio_files([path], path.parent)
    elif (found := datasets.read_file(path)) is None:
        return read_table(path, known), True
    return Table(read_table(found, _KNOWN).cells, str(path)), False


def _name_roles(table: Table, given: dict[str, list[str]], *, strict: bool) -> Table:
    shared = {role: given.pop(role) for role in ("work", "dataset") if role in given}  # lists of pairs have them too
    if strict and (absent := [names for names in shared.values() if not any(name in table for name in names)]):
        log.warning("%s has no column %s, so --column does not apply to it", table.source, some(absent[0]))
    table.name_roles(given, strict=strict)
    table = table.name_roles(given | shared, strict=False)
    table = table.with_cells(datasets.complete_shs100k(table.cells)).rename_known(_ALIASES)
    for name in (c.name for c in TRACK_COLUMNS if c.is_one_line and c.name in table and table[c.name].dtype == "str"):
        holds_a_row = table[name].str.contains(f"[\r\n].*[{table.separator}]")
        table.refuse(holds_a_row, "runs over several lines: is a quote left open?", name)
    return table


def _works_apart(tracks: pd.DataFrame) -> pd.Series:
    """A work's id that several data sets use becomes ``dataset/work``."""
    shared = tracks.groupby("work")["dataset"].transform("nunique") > 1
    return tracks["work"].mask(shared & tracks["dataset"].notna(), tracks["dataset"] + "/" + tracks["work"])


def _in_memory(source: Any) -> Any:
    """A table of recordings that were given one by one. Anything else is left to be read as a table."""
    if isinstance(source, pd.DataFrame):
        return source
    if isinstance(source, np.ndarray) and source.dtype.kind in "fiu":
        raise InputError("a waveform needs its rate: give (samples, rate)")
    if isinstance(source, Mapping):
        recordings = dict(source)
    else:
        items = [source] if _is_waveform(source) else list(source)
        if items and all(map(as_path, items)):
            files = list(dict.fromkeys(user_path(item).absolute() for item in items))
            return read_audio_files(files, Path(os.path.commonpath([file.parent for file in files])), works=False)
        recordings, source = dict(enumerate(items, 1)), items
    if all(as_path(item) or _is_waveform(item) for item in recordings.values()):
        return pd.DataFrame(list(recordings.items()), columns=["id", "audio"])
    return source


def _is_waveform(value: object) -> bool:
    """Whether it is samples and their rate, in either order: librosa returns one, and SciPy the other."""
    return isinstance(value, tuple) and sorted(isinstance(part, Real) for part in value) == [False, True]


def _check(table: Table, folder: Path) -> pd.DataFrame:
    if len(table.cells) > MOST_TRACKS:
        raise InputError(f"{table.source}: more than the limit of {MOST_TRACKS:,} tracks")
    table = _check_ids(_check_text(table))
    for column in table.cells.columns.intersection(FILES):
        sources = [_file_or_array(value, folder) for value in table[column]]
        table = table.assign(**{column: pd.Series(sources, table.cells.index, object)})
    if "audio" in table:
        table = _convert_waveforms(table)
    if "chroma" in table and table["chroma"].notna().any():
        table = table.assign(chroma_rate=table.numbers("chroma_rate") if "chroma_rate" in table else np.nan)
        unknown = table["chroma"].notna() & ~table["chroma_rate"].between(0.1, 1000)
        table.refuse(unknown, "chroma needs a chroma_rate: its frames a second, from 0.1 to 1000")
    if "instrumental" in table:
        table = table.assign(instrumental=table.flags("instrumental"))
    if "language" in table:
        table = table.assign(language=table["language"].str.lower().str.replace("[-_].*", "", regex=True))
    if "phonemes" in table:
        table.refuse(table["phonemes"].str.fullmatch("[^a-z\u00e6-\u03ff]*"), "is not IPA", "phonemes")
    if "role" in table:
        roles = table["role"].str.lower()
        table.refuse(roles.notna() & ~roles.isin(_ROLES), f"is not one of {', '.join(_ROLES)}", "role")
        table = table.assign(role=roles.map(_ROLES))
    return table.cells


def _check_text(table: Table) -> Table:
    for column in (column for column in TRACK_COLUMNS if column.kind == "text" and column.name in table):
        cells = table[column.name]
        text = as_text(cells.map(_joined) if cells.dtype == object else cells)
        too_long = text.str.len() > column.longest
        table.refuse(too_long, f"{column.name} is longer than the limit of {column.longest:,} characters")
        table = table.assign(**{column.name: text})
    return table


def _check_ids(table: Table) -> Table:
    table.require("id", advice="; name it with --column id=NAME")
    total = (table["id"].str.lower() == "total") & table.cells.filter(CONTENT).isna().all(axis=1)
    total.iloc[:-1] = False  # it is a spreadsheet's last row
    table = table.with_cells(table.cells[~total])
    table.refuse(table["id"].duplicated(), "is there twice", "id")
    return table


def _convert_waveforms(table: Table) -> Table:
    """Waveforms become mono at the rate that every modality hears."""
    audio = table["audio"].to_numpy(object, copy=True)
    rows = [row for row, cell in enumerate(audio) if isinstance(cell, tuple | np.ndarray)]
    if not rows:
        return table
    from coverfuse.features.decoding import RATE, from_waveform

    rates = table.numbers("audio_rate").to_numpy(copy=True) if "audio_rate" in table else np.full(len(audio), np.nan)
    for row in rows:
        given = audio[row] if isinstance(audio[row], tuple) else (audio[row], rates[row])
        samples, rate = sorted(given, key=lambda part: isinstance(part, Real))
        try:
            audio[row], rates[row] = from_waveform(samples, rate), RATE
        except InputError as error:
            advice = "; give (samples, rate), or an audio_rate column" if np.isnan(rate) else ""
            raise InputError(f"track {table['id'].iloc[row]!r}: {error}{advice}") from error
    return table.assign(audio=pd.Series(audio, table.cells.index, object), audio_rate=rates)


def _joined(value: object) -> object:
    """A list of phones or keywords, as Parquet and Python can hold, as text."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else value


def _file_or_array(value: Any, folder: Path) -> Any:
    if _is_waveform(value):
        return value
    if isinstance(value, np.ndarray | list):
        nested = isinstance(value, list) or value.dtype == object
        return None if not len(value) else np.array(list(value)) if nested else value
    if pd.isna(value) or not str(value).strip():
        return None
    return str(as_it_is_spelt(folder / user_path(str(value).strip().replace("\\", "/"))))
