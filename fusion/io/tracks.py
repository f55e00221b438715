"""The tracks table, from a table, audio files or waveforms, a known data set or an index."""

import logging
from collections.abc import Mapping
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.errors import InputError, some
from coverfuse.features.metadata.file_names import as_printable
from coverfuse.features.spans import SPAN_COLUMNS
from coverfuse.io import datasets
from coverfuse.io.audio_folders import read_audio_files, read_audio_folder
from coverfuse.io.folders import find_file
from coverfuse.io.index_folder import is_index, read_index
from coverfuse.io.lyrics import read_lyrics
from coverfuse.io.media_files import AUDIO_ENDINGS, CUE_ENDING
from coverfuse.io.playlists import PLAYLIST_ENDINGS
from coverfuse.io.schema import CONTENT, FILES, TRACK_COLUMNS
from coverfuse.io.subsets import take_subset
from coverfuse.io.tables import Columns, Source, Table, as_path, as_text, given_columns, read_table
from coverfuse.io.times import read_seconds
from coverfuse.models.folders import user_path

MOST_TRACKS = 5_000_000
_ALIASES = {column.name: column.aliases for column in TRACK_COLUMNS}
_KNOWN = {"ver_id", *_ALIASES, *(alias for aliases in _ALIASES.values() for alias in aliases)}
_ROLES = {"query": "query", "original": "query", "candidate": "candidate", "cover": "candidate", "both": None}
_MEDIA_ENDINGS = {*AUDIO_ENDINGS, CUE_ENDING, *PLAYLIST_ENDINGS}  # of the files that are not read as tables
log = logging.getLogger(__name__)


def load_tracks(source: Source, *, subset: str | None = None, columns: Columns | None = None) -> pd.DataFrame:
    """Read and check a table of tracks. Every function that takes tracks does this itself.

    Args:
        source: A DataFrame or a table file; an audio file, a cue sheet, a playlist, a folder or a list of
            files; a waveform as ``(samples, rate)``, a list of those or a dict by id; a known data set's folder; or an
            index.
        subset: A protocol, such as "lists" or "vocal".
        columns: Which column has which role, where its name is not a usual one, such as ``{"id": "msd_id"}``.

    Returns:
        A row for each track, under our column names and with absolute paths.

    Example:
        >>> tracks = coverfuse.load_tracks("demo/tracks.csv")
    """
    return read_source(source, subset=subset, columns=columns, strict=True)


def read_source(source: Source, *, subset: str | None = None, columns: Columns | None, strict: bool) -> pd.DataFrame:
    """Do what ``load_tracks`` does. Unless ``strict``, the ``columns`` may be meant for a command's other table."""
    path = as_path(source)
    given = given_columns(columns, _ALIASES)
    known = _KNOWN.union(*given.values())
    table, is_users = _read(path, known) if path else (read_table(_in_memory(source), known), True)
    folder = _folder_of(path.absolute()) if path else Path.cwd()
    if is_users:
        table = _name_roles(table, given, strict=strict)
        table = _with_words(table, folder)
    tracks = _check(table.rename_known(_ALIASES), folder)
    if "dataset" in tracks and "work" in tracks and not is_index(path):
        tracks["work"] = _works_apart(tracks)
    if path and "dataset" not in tracks:  # work ids mean something only within a data set
        tracks["dataset"] = as_printable(_folder_of(path.resolve()).name)
    if subset:
        tracks = take_subset(tracks, subset)
    return tracks.reset_index(drop=True)


def read_ids(source: Source, columns: Columns | None) -> pd.Series:
    """Read the ``id`` column of a table, or a list of ids."""
    source = {"id": list(source)} if isinstance(source, list | tuple | set | pd.Series) else source
    given = given_columns(columns, ["id"])
    table = read_table(source, _KNOWN.union(*given.values())).name_roles(given, strict=False).rename_known(_ALIASES)
    table.require("id", advice="; name it with --column id=NAME")
    return as_text(table["id"]).drop_duplicates()


def has_own_ids(source: Source | None) -> bool:
    """Return whether the user chose the tracks' ids, which are otherwise their files' names or places in a list."""
    path = as_path(source)
    if not path:
        is_list_of_rows = isinstance(source, list) and isinstance(source[0], Mapping)
        return is_list_of_rows or isinstance(source, pd.DataFrame | Mapping)
    if path.is_dir():
        return is_index(path) or (path / "tracks.csv").exists()
    return path.suffix.lower() not in _MEDIA_ENDINGS


def _folder_of(path: Path) -> Path:
    return path if path.is_dir() else path.parent


def _read(path: Path, known: set[str]) -> tuple[Table, bool]:
    """Read a file or folder. Return the table, and whether the user wrote it."""
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_index(path):
        tracks = read_index(path).segments.tracks().filter(regex="^[^@]")
    elif path.is_dir():
        tracks = datasets.read_folder(path)
        if tracks is None and (path / "tracks.csv").exists():
            return read_table(path / "tracks.csv", known), True
        if tracks is None:
            tracks = read_audio_folder(path)
    elif path.suffix.lower() in _MEDIA_ENDINGS:
        tracks = read_audio_files([path])
    else:
        tracks = datasets.read_file(path)
        if tracks is None:
            return read_table(path, known), True
    return Table(read_table(tracks, _KNOWN).cells, str(path)), False


def _name_roles(table: Table, given: dict[str, list[str]], *, strict: bool) -> Table:
    """Give a user's columns our names: first as ``given`` by ``--column``, and then by their usual aliases."""
    optional = {role: given.pop(role) for role in ("work", "dataset") if role in given}  # may be a pair table's
    absent = [names for names in optional.values() if not any(name in table for name in names)]
    if strict and absent:
        log.warning("%s has no column %s, so --column does not apply to it", table.source, some(absent[0]))
    table.name_roles(given, strict=strict)  # only to refuse a column that is not there
    table = table.name_roles(given | optional, strict=False)
    table = table.with_cells(datasets.complete_shs100k(table.cells)).rename_known(_ALIASES)
    for column in TRACK_COLUMNS:
        if column.is_one_line and column.name in table and table[column.name].dtype == "str":
            holds_a_row = table[column.name].str.contains(f"[\r\n].*[{table.separator}]")
            table.refuse(holds_a_row, "runs over several lines: is a quote left open?", column.name)
    return table


def _with_words(table: Table, folder: Path) -> Table:
    """Replace each ``lyrics`` cell that holds timed text, or the path of a file of lyrics, with the words."""
    if "lyrics" not in table:
        return table
    cells = _column_as_text(table["lyrics"])
    words = {}
    for row, cell in cells.dropna().drop_duplicates().items():
        try:
            words[cell] = read_lyrics(cell, folder)
        except InputError as error:
            raise InputError(f"{table.source}, row {row}: lyrics: {error}") from error
    if all(cell == text for cell, text in words.items()):
        return table
    return table.assign(lyrics=cells.map(words))


def _works_apart(tracks: pd.DataFrame) -> pd.Series:
    """Return the works, with each id that several data sets use rewritten as ``dataset/work``."""
    shared = tracks.groupby("work")["dataset"].transform("nunique") > 1
    return tracks["work"].mask(shared & tracks["dataset"].notna(), tracks["dataset"] + "/" + tracks["work"])


def _in_memory(source: Any) -> Any:
    """Make a table of recordings that were given one by one. Return anything else, to be read as a table."""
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
            return read_audio_files(files)
        recordings = dict(enumerate(items, 1))
        source = items  # it may have been an iterator
    if all(as_path(item) or _is_waveform(item) for item in recordings.values()):
        return pd.DataFrame(list(recordings.items()), columns=["id", "audio"])
    return source


def _is_waveform(value: object) -> bool:
    """Return whether it is samples and their rate, in either order: librosa returns one, and SciPy the other."""
    return isinstance(value, tuple) and sorted(isinstance(part, Real) for part in value) == [False, True]


def _check(table: Table, folder: Path) -> pd.DataFrame:
    """Check every known column and convert it to its type. Paths are relative to ``folder``."""
    if len(table.cells) > MOST_TRACKS:
        raise InputError(f"{table.source}: more than the limit of {MOST_TRACKS:,} tracks")
    table = _check_ids(_check_text(table))
    for column in table.cells.columns.intersection(FILES):
        sources = [_file_or_array(value, folder) for value in table[column]]
        table = table.assign(**{column: pd.Series(sources, table.cells.index, object)})
    table = _check_spans(table)
    if "audio" in table:
        table = _convert_waveforms(table)
    if "chroma" in table and table["chroma"].notna().any():
        table = table.assign(chroma_rate=table.numbers("chroma_rate") if "chroma_rate" in table else np.nan)
        lacks_rate = table["chroma"].notna() & ~table["chroma_rate"].between(0.1, 1000)
        table.refuse(lacks_rate, "chroma needs a chroma_rate: its frames a second, from 0.1 to 1000")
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
    """Convert the text columns to trimmed text, and refuse a cell that is over its limit."""
    for column in TRACK_COLUMNS:
        if column.kind == "text" and column.name in table:
            text = _column_as_text(table[column.name])
            too_long = text.str.len() > column.longest
            table.refuse(too_long, f"{column.name} is longer than the limit of {column.longest:,} characters")
            table = table.assign(**{column.name: text})
    return table


def _check_ids(table: Table) -> Table:
    """Refuse missing and repeated ids. A last row called "Total" is a spreadsheet's, and is dropped."""
    table.require("id", advice="; name it with --column id=NAME")
    content = table.cells.filter(CONTENT).drop(columns=list(SPAN_COLUMNS), errors="ignore")  # times may be summed
    is_total = (table["id"].str.lower() == "total") & content.isna().all(axis=1)
    is_total.iloc[:-1] = False
    table = table.with_cells(table.cells[~is_total])
    table.refuse(table["id"].duplicated(), "is there twice", "id")
    return table


def _check_spans(table: Table) -> Table:
    """Convert ``audio_start`` and ``audio_end`` to seconds, and refuse a span that holds no time."""
    columns = [column for column in SPAN_COLUMNS if column in table]
    for column in columns:
        seconds = read_seconds(table, column, separator=table.separator)
        table.refuse((seconds < 0) | np.isinf(seconds), "is not a time in the file", column)
        table = table.assign(**{column: seconds})
    if "audio_end" in table:
        starts = table["audio_start"].fillna(0) if "audio_start" in table else 0
        table.refuse(table["audio_end"] <= starts, "is not after audio_start", "audio_end")
    return table


def _convert_waveforms(table: Table) -> Table:
    """Convert each waveform to mono at the rate that every modality hears, and cut it to its span."""
    audio = table["audio"].to_numpy(object, copy=True)
    is_waveform = np.array([isinstance(cell, tuple | np.ndarray) for cell in audio], bool)
    if not is_waveform.any():
        return table
    from coverfuse.features.decoding import RATE, from_waveform

    rates = table.numbers("audio_rate").to_numpy(copy=True) if "audio_rate" in table else np.full(len(audio), np.nan)
    spans = table.cells.reindex(columns=list(SPAN_COLUMNS)).to_numpy(float)
    for row in np.flatnonzero(is_waveform):
        waveform = audio[row] if isinstance(audio[row], tuple) else (audio[row], rates[row])
        samples, rate = sorted(waveform, key=lambda part: isinstance(part, Real))
        first, last = (None if np.isnan(seconds) else round(seconds * RATE) for seconds in spans[row])
        try:
            audio[row] = from_waveform(samples, rate)[first:last]
        except InputError as error:
            advice = "; give (samples, rate), or an audio_rate column" if np.isnan(rate) else ""
            raise InputError(f"track {table['id'].iloc[row]!r}: {error}{advice}") from error
        if not len(audio[row]):
            raise InputError(f"track {table['id'].iloc[row]!r}: its waveform ends before audio_start")
        rates[row] = RATE
    remaining_spans = {column: table[column].mask(is_waveform) for column in SPAN_COLUMNS if column in table}
    return table.assign(audio=pd.Series(audio, table.cells.index, object), audio_rate=rates, **remaining_spans)


def _column_as_text(cells: pd.Series) -> pd.Series:
    return as_text(cells.map(_joined) if cells.dtype == object else cells)


def _joined(value: object) -> object:
    """Join a list of phones or keywords, as Parquet and Python can hold, into text."""
    return ", ".join(map(str, value)) if isinstance(value, list | tuple | np.ndarray) else value


def _file_or_array(value: Any, folder: Path) -> Any:
    """Convert a cell of ``audio`` or ``chroma`` to an absolute path, an array or a waveform; None if it is empty."""
    if _is_waveform(value):
        return value
    if isinstance(value, np.ndarray | list):
        if not len(value):
            return None
        is_nested = isinstance(value, list) or value.dtype == object
        return np.array(list(value)) if is_nested else value
    if pd.isna(value) or not str(value).strip():
        return None
    return str(find_file(str(value).strip(), folder))
