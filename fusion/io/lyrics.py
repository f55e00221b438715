"""The words in a ``lyrics`` cell, which holds plain text, LRC or subtitles, or the path of a file of one of those."""

import html
import itertools
import re
from pathlib import Path

from coverfuse.errors import InputError, first_line
from coverfuse.io.folders import find_file
from coverfuse.io.lrc import TIMED_LINE, parse_lrc
from coverfuse.io.text import ending, read_text

_ENDINGS = (".txt", ".lrc", ".srt", ".vtt", ".sbv", ".ass", ".ssa", ".ttml", ".smi")
_UNREAD_ENDINGS = (".doc", ".docx", ".odt", ".rtf", ".pdf", ".htm", ".html", ".xml", ".json", ".md", ".csv", ".sub")
_LARGEST_FILE = 8 << 20  # bytes
_PATH = re.compile(rf"[^\n]{{0,2000}}[^.\s]\.(?:{'|'.join(e[1:] for e in _ENDINGS + _UNREAD_ENDINGS)})(?:\.gz)?", re.I)
_URL = re.compile(r"[a-z]+://\S+", re.IGNORECASE)

_MARKED_FORMATS = {
    "[V4+ Styles]": "ass",
    "[V4 Styles]": "ssa",
    "[Script Info]": "ass",
    "/ttml": "ttml",
    "<SAMI>": "sami",
}
_ASS_LINE = re.compile(r"^Dialogue: *[^,\n]*,\d+:\d\d:", re.MULTILINE)
_TIME = r"(?<!\d)(?:\d{1,4}:)?\d\d?:\d\d(?:[.,]\d{1,3})?"
# The times of a cue of SRT, WebVTT or SBV, with its number or name before them and its settings after them.
_CUE_TIMING = re.compile(
    rf"(?:(?<=\n\n)(?:(?!-->)[^\n])+\n|(?<!\S)\d+\s(?!\[))?\[?(?:{_TIME} *--> *{_TIME}|^{_TIME},{_TIME}$)\]?"
    r"(?: +(?:align|line|position|region|size|vertical|[XY][12]):\S+)*",
    re.MULTILINE,
)
_ANY_CUE_TIMING = re.compile(rf"\d *--> *{_TIME}|^\d:\d\d:\d\d\.\d+,{_TIME}$", re.MULTILINE)
_VTT_BLOCK = re.compile(r"(?<=\n\n)(?:NOTE|STYLE|REGION)\b.*(?:\n(?!.*-->).+)*")
_WORD_TIME = re.compile(rf"<{_TIME}>")


def read_lyrics(cell: str, folder: Path) -> str:
    """Return the words that a cell holds or names, a line each. A path is relative to ``folder``.

    Plain text is returned as it is.
    """
    if _URL.fullmatch(cell):
        raise InputError(f"{cell} is a URL, and nothing is fetched; give the words, or a file of them")
    if not _PATH.fullmatch(cell):
        return _words_in(cell)
    path = find_file(cell, folder)
    if ending(path) not in _ENDINGS:
        raise InputError(f"{path}: cannot be read as lyrics; save it as one of {', '.join(_ENDINGS)}")
    content = read_text(path, largest=_LARGEST_FILE)
    try:
        return _words_in(_with_plain_newlines(content).strip())
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def _words_in(text: str) -> str:
    """Return the words of lyrics in any format, which is told by the content."""
    if ":" not in text and "<" not in text and "WEBVTT" not in text:  # it has no times: the usual case, made quick
        return text
    content = _with_plain_newlines(text).lstrip("\ufeff")
    marked_format = next((name for mark, name in _MARKED_FORMATS.items() if mark in content), None)
    if marked_format or _ASS_LINE.search(content):
        lines = _subtitle_lines(content, marked_format or "ass")
    elif content.startswith("WEBVTT") or _ANY_CUE_TIMING.search(content):
        lines = _cue_lines(content)
    elif TIMED_LINE.search(content):
        lines = [line.text for line in parse_lrc(content)]
    else:
        return text
    if sum(map(len, lines)) > _LARGEST_FILE:  # LRC can repeat a line any number of times
        raise InputError(f"the words are longer than the limit of {_LARGEST_FILE >> 20} MB")
    return "\n".join(" ".join(line.split()) for line in lines if line)


def _with_plain_newlines(text: str) -> str:
    return re.sub(r"\r\r?\n|\r", "\n", text)


def _cue_lines(content: str) -> list[str]:
    """Return the lines of SRT, WebVTT or SBV.

    pysubs2 would take WebVTT's notes and cue names for words, and a line with two words' times for a new cue. It
    would also lose words on the line of their times. So each cue is first rewritten as plain SRT, with the same times
    for all, since only their order matters.
    """
    is_rolling = bool(_WORD_TIME.search(content))  # automatic captions show each line again with the next one
    if content.startswith("WEBVTT"):
        content = _VTT_BLOCK.sub("", content)
    _, *cues = _CUE_TIMING.split(_WORD_TIME.sub("", content))
    plain = "".join(f"1\n00:00:00,000 --> 00:00:00,000\n{cue.strip()}\n\n" for cue in cues)
    lines = [html.unescape(line).strip() for line in _subtitle_lines(plain, "srt")]
    lines = [line for line in lines if line]
    return [line for line, _ in itertools.groupby(lines)] if is_rolling else lines


def _subtitle_lines(content: str, subtitle_format: str) -> list[str]:
    """Return the lines of subtitles in order of time, without their styling, comments and drawings."""
    import pysubs2

    try:
        subtitles = pysubs2.SSAFile.from_string(content, subtitle_format)
    except (pysubs2.Pysubs2Error, ValueError, SyntaxError, LookupError, NotImplementedError) as error:
        raise InputError(f"cannot be read as {subtitle_format.upper()} subtitles ({first_line(error)})") from error
    events = [(event.start, event.plaintext) for event in subtitles.get_text_events()]
    if subtitle_format != "srt":  # karaoke effects draw one line several times over
        events = sorted(dict.fromkeys(events), key=lambda event: event[0])
    return [line.strip() for _, text in events for line in text.splitlines()]
