"""Audio with line-timed lyrics: JamendoLyrics, audio beside LRC files, or one table of lines."""

import itertools
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.folders import files_below
from coverfuse.io.lrc import lrc_tags, parse_lrc
from coverfuse.io.media_files import AUDIO_ENDINGS
from coverfuse.io.tables import Source, Table, as_path, as_text, read_table
from coverfuse.io.text import read_text
from coverfuse.io.times import read_seconds

TALK = "[speech]"  # starts the text of a line that is talked and not sung. Its words may follow.
_ALIASES = {
    "audio": ("filepath", "path", "file"),
    "start": ("start_time", "time_start", "begin"),
    "end": ("end_time", "time_end"),
    "text": ("lyrics_line", "line", "lyrics"),
    "language": ("lang",),
}
_KNOWN = {"lines", "split", *_ALIASES, *itertools.chain(*_ALIASES.values())}
_LONGEST_LRC_LINE = 12.0  # seconds; LRC has no ends, so a line before a solo is cut off here


def read_timed_lyrics(source: Source) -> pd.DataFrame:
    """Read a row for each line: ``audio``, ``start`` and ``end`` in seconds, ``text``, ``language`` and ``split``.

    The language and the split are empty where they are not given.
    """
    path = as_path(source)
    if not path:
        return _checked(_read(source), Path.cwd())
    song_lists = [path / name for name in ("songs.csv", "JamendoLyrics.csv")]
    file = next(filter(Path.exists, song_lists), path)
    if file.is_dir():
        return _checked(_read(_lrc_folder(path)), Path.cwd())
    table = _read(file)
    has_lines = "start" in table or "text" in table
    return _checked(table, file.parent) if has_lines else _jamendo(table, file.parent)


def _read(source: Source) -> Table:
    return read_table(source, _KNOWN).rename_known(_ALIASES)


def _checked(table: Table, folder: Path) -> pd.DataFrame:
    """Check a table of lines, whose paths are relative to ``folder``, and give it our columns."""
    from whisper.tokenizer import TO_LANGUAGE_CODE

    table.require("audio", "start", "end")
    if "text" not in table:
        raise InputError(f"{table.source}: no 'text' column")
    start = read_seconds(table, "start", separator=";")  # "1,234" is no thousand: no line starts so late
    end = read_seconds(table, "end", separator=";")
    table.refuse(~((start >= 0) & (end > start)), "a line must end after it starts")
    lines = table.cells.reindex(columns=["audio", "text", "language", "split"]).apply(as_text).fillna("")
    languages = lines["language"].str.lower()
    splits = lines["split"].str.lower()
    table.refuse(~splits.isin(["", "train", "validation", "test"]), "is not train, validation or test", "split")
    return lines.assign(
        audio=[str(folder / name) for name in lines["audio"]],
        start=start,
        end=end,
        language=languages.replace(TO_LANGUAGE_CODE).str.replace("[-_].*", "", regex=True),
        split=splits,
    )


def _jamendo(songs: Table, folder: Path) -> pd.DataFrame:
    """Read each song's file of lines, which is named in ``lines``, or lies where the published layout has it."""
    songs = songs.with_cells(songs.cells.dropna(subset="audio")) if "audio" in songs else songs
    songs.require("audio")
    tables = []
    for song in songs.cells.to_dict("records"):
        audio = Path(song["audio"] if "lines" in song else f"mp3/{song['audio']}")
        lines = _read(folder / song.get("lines", f"annotations/lines/{audio.stem}.csv"))
        lines = lines.assign(audio=str(audio), language=song.get("language"), split=song.get("split"))
        tables.append(_checked(lines, folder))
    if not tables:
        raise InputError(f"{songs.source}: no song has audio")
    return pd.concat(tables, ignore_index=True)


def _lrc_folder(folder: Path) -> pd.DataFrame:
    """Read the lines of every LRC file in a folder, each of which lies beside its audio."""
    files = files_below(folder)
    audio = {file.with_suffix(""): file for file in files if file.suffix.lower() in AUDIO_ENDINGS}
    lyrics = [file for file in files if file.suffix.lower() == ".lrc"]
    if not lyrics:
        raise InputError(f"{folder}: no songs.csv, JamendoLyrics.csv or .lrc files")
    unpaired = [file for file in lyrics if file.with_suffix("") not in audio]
    if unpaired:
        raise InputError(f"{unpaired[0]}: no audio file of the same name beside it")
    return pd.concat(_read_lrc(file).assign(audio=str(audio[file.with_suffix("")].absolute())) for file in lyrics)


def _read_lrc(path: Path) -> pd.DataFrame:
    """Read an LRC file's lines. Each ends where the next one starts."""
    content = read_text(path)
    timed_lines = [(line.start, line.text) for line in parse_lrc(content) if line.is_timed]
    if not timed_lines:
        raise InputError(f"{path}: no line starts with a time such as [01:23.45]")
    lines = pd.DataFrame(timed_lines, columns=["start", "text"]).drop_duplicates("start")
    lines["end"] = np.fmin(lines["start"].shift(-1), lines["start"] + _LONGEST_LRC_LINE)
    tags = lrc_tags(content)
    return lines.assign(language=tags.get("la") or tags.get("lang"))
