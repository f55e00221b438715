"""Choosing a file's title: its tag, unless that says nothing about the song, and its name does."""

import regex

from coverfuse.features.metadata.file_names import is_working_name
from coverfuse.features.metadata.titles import fold, is_placeholder

_LONGEST_TAG = 1000  # characters
# A web address, or a channel's handle that stands alone.
_ADDRESS = regex.compile(
    r"(?i:https?://|\bwww\.|\w\.(?:com|net|org|info|biz)\b)|\w\.(?:[a-z]{2}|club|site|top|xyz)(?![\w.])|^\W*@\w{4}"
)
_BRACKETS_OR_SEPARATOR = regex.compile(r"([(\[{【][^()\[\]{}【】]*[)\]}】]|\s[-–—|~]\s|::|\|)")
# ID3 calls text Latin-1 whatever its bytes are. No language has four characters of its upper half in a row.
_MOJIBAKE = regex.compile(r"[\x80-\x9f\xa1-\xff]{4}")
# What is left of letters that were lost: replacement characters, control codes or question marks.
_LOST_LETTERS = regex.compile(r"[\ufffd\x80-\x9f]+|\?{3,}")
# What rippers write in other languages, folded. Those of ``is_placeholder`` are missing in any table.
_RIPPERS_TITLE = regex.compile(
    r"(?:cd ?\d* ?)?(?:titel|title|spur|traccia|brano|faixa|nummer|spar|raita|stopa|utwor|sciezka|parca|trek|dorozhka"
    r"|torakku|qumu|yingui|teuraeg|track no|side [ab]) ?\d+"
    r"|(?:unknown|no|untitled) (?:title|track|artist|song) ?\d*|various(?: artists)?|title|artist"
)
_NUMBERED_WORD = regex.compile(r"\w+ ?\d+")


def clean_tag(tag: str | None) -> str | None:
    """Return a title's or an artist's tag without advertisements; None if it is garbled, or a ripper made it up."""
    if not tag or len(tag) > _LONGEST_TAG:
        return None
    text = tag.strip()
    pieces = _BRACKETS_OR_SEPARATOR.split(text)
    if any(map(_ADDRESS.search, pieces)):
        text = "".join(piece for piece in pieces if not _ADDRESS.search(piece)).strip(" -–—|~:")
    if not text or _is_garbled(text) or _RIPPERS_TITLE.fullmatch(fold(text)):
        return None
    return text


def choose_title(tag: str | None, file_title: str | None) -> str | None:
    """Choose between a title's tag and the title that the file's name gives, if that may be used.

    A doubtful tag gives way to a good name, unless the name confirms it.
    """
    title = clean_tag(tag)
    if not title:
        return file_title
    if not file_title or is_working_name(file_title) or is_placeholder(file_title) or not _is_doubtful(title):
        return title
    is_confirmed = not is_placeholder(title) and f" {fold(title)} " in f" {fold(file_title)} "
    return title if is_confirmed else file_title


def _is_garbled(text: str) -> bool:
    """Return whether text was surely written in another encoding than it was read in."""
    lost = sum(map(len, _LOST_LETTERS.findall(text)))
    letters = len(regex.findall(r"\p{L}", text))
    return bool(_MOJIBAKE.search(text)) or 2 * lost > letters


def _is_doubtful(title: str) -> bool:
    """Return whether a title may name a song, but is more likely a placeholder, or partly garbled."""
    if is_placeholder(title) or is_working_name(title) or _NUMBERED_WORD.fullmatch(title):
        return True
    has_symbol_in_a_word = regex.search(r"[ÂÃ][\xa1-\xbf]|\p{L}(?![\x00-\x7f´])[\p{S}\p{No}‚†‡]\p{L}", title)
    is_mostly_accents = 1.5 * len(regex.findall(r"[\x80-\xff]", title)) >= len(regex.findall(r"\p{L}", title)) > 0
    return bool(_LOST_LETTERS.search(title) or has_symbol_in_a_word) or is_mostly_accents or not fold(title)
