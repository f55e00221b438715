"""LRC: lyrics whose lines start with their times, as in ``[01:23.45] words``."""

import itertools
import re
from typing import NamedTuple

_TIME = r"\[(\d{1,4}):(\d\d?(?:[.,:]\d+)?)\]"
TIMED_LINE = re.compile(rf"^[ \t]*{_TIME}", re.MULTILINE)
_OPENING_BRACKETS = re.compile(r"(?:\s*\[[^\[\]]*\])*")
_MARKUP = re.compile(r"\[[^\[\]]*\]|<[^<>]*>")
_MOST_AT_ONE_TIME = 3  # lines: what is sung, its romanisation and its translation


class Line(NamedTuple):
    """A line of lyrics. One that has no time of its own ``start``s, in seconds, with the line above it."""

    start: float
    text: str
    is_timed: bool


def lrc_tags(content: str) -> dict[str, str]:
    """Return tags such as ``[la:en]``, under lower-case names."""
    return {name.lower(): value.strip() for name, value in re.findall(r"\[([A-Za-z]+):([^\[\]\n]*)\]", content)}


def parse_lrc(content: str) -> list[Line]:
    """Return the lines in the order in which they are sung. A line with several times comes once for each.

    Of two or three lines with one time, the first is what is sung, and the others are dropped as translations.
    A timed line with no text marks a pause.
    """
    offset = lrc_tags(content).get("offset", "")
    seconds_early = int(offset) / 1000 if re.fullmatch(r"[+-]?\d{1,9}", offset) else 0
    lines = []
    start = 0.0
    for written in content.splitlines():
        text = " ".join(_MARKUP.sub("", written).split())
        opening = _OPENING_BRACKETS.match(written)
        times = re.findall(_TIME, opening[0] if opening else "")  # a later time is a word's
        starts = [60 * int(minutes) + float(re.sub("[,:]", ".", seconds)) - seconds_early for minutes, seconds in times]
        lines += [Line(max(0, seconds), text, True) for seconds in starts]
        if starts:
            start = max(0, starts[0])
        elif text:
            lines.append(Line(start, text, False))
    lines.sort(key=lambda line: line.start)
    groups = itertools.groupby(lines, key=lambda line: line.start)
    return [line for _, together in groups for line in _without_translations(list(together))]


def _without_translations(together: list[Line]) -> list[Line]:
    """Keep what is sung of the lines that start at one time."""
    with_words = [line for line in together if line.text]
    timed = [line for line in with_words if line.is_timed]
    if len(timed) > _MOST_AT_ONE_TIME:  # lyrics that were never synchronised, all at [00:00.00]
        return with_words
    return [line for line in with_words if not line.is_timed or line is timed[0]] or together[:1]
