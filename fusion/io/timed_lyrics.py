"""Audio with line-timed lyrics: JamendoLyrics, audio beside LRC files, or one table of lines."""

import itertools
import re
from pathlib import Path

import numpy as np
import pandas as pd

from coverfuse.errors import InputError
from coverfuse.io.audio_folders import AUDIO_ENDINGS
from coverfuse.io.folders import files_below
from coverfuse.io.tables import Source, Table, as_path, as_text, parse_numbers, read_table
from coverfuse.io.text import read_text

TALK = "[speech]"  # starts the text of a line that is talked and not sung. Its words may follow.
_ALIASES = {
    "audio": ("filepath", "path", "file"),
    "start": ("start_time", "time_start", "begin"),
    "end": ("end_time", "time_end"),
    "text": ("lyrics_line", "line", "lyrics"),
    "language": ("lang",),
}
_KNOWN = {"lines", "split", *_ALIASES, *itertools.chain(*_ALIASES.values())}
_STAMP = re.compile(r"\[(\d+):(\d+(?:[.,:]\d+)?)\]")
_LONGEST_LRC_LINE = 12.0  # seconds; LRC has no ends, so a line before a solo is cut off here


def read_timed_lyrics(source: Source) -> pd.DataFrame:
    """A row for each line: ``audio``, ``start`` and ``end`` in seconds, ``text``, ``language`` and ``split``.

    The language and the split are empty where they are not given.
    """
    if not (path := as_path(source)):
        return _checked(_read(source), Path.cwd())
    index = next((file for name in ("songs.csv", "JamendoLyrics.csv") if (file := path / name).exists()), path)
    if index.is_dir():
        return _checked(_read(_lrc_folder(path)), Path.cwd())
    table = _read(index)
    return _checked(table, index.parent) if "start" in table or "text" in table else _jamendo(table, index.parent)


def _read(source: Source) -> Table:
    return read_table(source, _KNOWN).rename_known(_ALIASES)


def _checked(table: Table, folder: Path) -> pd.DataFrame:
    from whisper.tokenizer import TO_LANGUAGE_CODE

    table.require("audio", "start", "end")
    if "text" not in table:
        raise InputError(f"{table.source}: no 'text' column")
    start, end = _seconds(table, "start"), _seconds(table, "end")
    table.refuse(~((start >= 0) & (end > start)), "a line must end after it starts")
    lines = table.cells.reindex(columns=["audio", "text", "language", "split"]).apply(as_text).fillna("")
    languages, splits = lines["language"].str.lower(), lines["split"].str.lower()
    table.refuse(~splits.isin(["", "train", "validation", "test"]), "is not train, validation or test", "split")
    return lines.assign(
        audio=[str(folder / name) for name in lines["audio"]],
        start=start,
        end=end,
        language=languages.replace(TO_LANGUAGE_CODE).str.replace("[-_].*", "", regex=True),
        split=splits,
    )


def _seconds(table: Table, column: str) -> pd.Series:
    """Seconds, or minutes:seconds."""
    parts = as_text(table[column]).str.extract(r"^(?:(\d+):)?(.*)$")
    seconds, wrong = parse_numbers(parts[1], separator=";")  # no line starts after a thousand seconds
    table.refuse(wrong, "is not a time in seconds", column)
    return seconds + 60 * parts[0].astype(float).fillna(0)


def _jamendo(songs: Table, folder: Path) -> pd.DataFrame:
    """A table of songs, each with a file of lines: named in ``lines``, or where the published layout has it."""
    songs = songs.with_cells(songs.cells.dropna(subset="audio")) if "audio" in songs else songs
    songs.require("audio")
    tables = []
    for song in songs.cells.to_dict("records"):
        audio = Path(song["audio"] if "lines" in song else f"mp3/{song['audio']}")
        lines = _read(folder / song.get("lines", f"annotations/lines/{audio.stem}.csv"))
        tables.append(
            _checked(lines.assign(audio=str(audio), language=song.get("language"), split=song.get("split")), folder)
        )
    if not tables:
        raise InputError(f"{songs.source}: no song has audio")
    return pd.concat(tables, ignore_index=True)


def _lrc_folder(folder: Path) -> pd.DataFrame:
    files = files_below(folder)
    audio = {file.with_suffix(""): file for file in files if file.suffix.lower() in AUDIO_ENDINGS}
    lyrics = [file for file in files if file.suffix.lower() == ".lrc"]
    if not lyrics:
        raise InputError(f"{folder}: no songs.csv, JamendoLyrics.csv or .lrc files")
    if lonely := [file for file in lyrics if file.with_suffix("") not in audio]:
        raise InputError(f"{lonely[0]}: no audio file of the same name beside it")
    return pd.concat(_read_lrc(file).assign(audio=str(audio[file.with_suffix("")].absolute())) for file in lyrics)


def _read_lrc(path: Path) -> pd.DataFrame:
    """Of several lines at one time, the first is what is sung, and the others translate it."""
    content = read_text(path)
    tags = {name.lower(): value.strip() for name, value in re.findall(r"\[([A-Za-z]+):(.*?)\]", content)}
    early = float(tags["offset"]) / 1000 if re.fullmatch(r"[+-]?\d+", tags.get("offset", "")) else 0
    timed: dict[float, str] = {}
    for line in content.splitlines():
        text = " ".join(re.sub(r"\[.*?\]|<.*?>", "", line).split())
        opening = re.match(r"(\s*\[.*?\])*", line)  # a later time is a word's
        for minutes, seconds in _STAMP.findall(opening[0] if opening else ""):
            start = max(0, 60 * int(minutes) + float(re.sub("[,:]", ".", seconds)) - early)
            timed[start] = timed.get(start) or text
    if not timed:
        raise InputError(f"{path}: no line starts with a time such as [01:23.45]")
    lines = pd.DataFrame(sorted(timed.items()), columns=["start", "text"])
    lines["end"] = np.fmin(lines["start"].shift(-1), lines["start"] + _LONGEST_LRC_LINE)
    return lines[lines["end"] > lines["start"]].assign(language=tags.get("la") or tags.get("lang"))
