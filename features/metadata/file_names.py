"""A file's name as its title: whether a title came from there, and whether it names a song at all."""

import os
import re
from pathlib import PurePath

import numpy as np
import pandas as pd

# What people and programs call a file when they do not call it after its song.
_WORKING_WORDS = set(
    """a audio aud b backing bass bounce candidate capture clip converted copy cover demo download downloaded draft
    drums dsc edit example excerpt export extract file final first full guitar img input inst instrumental item
    lead main master mastered memo mic mix mixdown mixture mono mov mp music my new no noise normalized old orig
    original other out output part piano preview processed ptt query raw rec record recorded recording ref reference
    render rough sample scratch screen second segment session sfx silence silent snippet song sound source speech stem
    stereo stream submission suspect take target temp test tmp track trimmed unknown unnamed untitled upload uploaded
    v ver version vid video videoplayback vocal vocals voice vox wa wav whatsapp at zoom am pm""".split()
)
_CODE = re.compile(r"(?=(?:\D*\d){2})(?=.*\d[a-z]+\d)[a-z\d-]{8,}")  # a hash or a random id
_COUNTER = re.compile(r"[^\W\d]+[ -]?(?:0\d+|\d{3}|(?!19|20)\d{4}|\d{5,})")  # a word and a number that is no year


def as_printable(name: str) -> str:
    """Return a file's name with U+FFFD, the replacement character, for any of its bytes that are not UTF-8."""
    return os.fsencode(name).decode(errors="replace") if re.search("[\ud800-\udfff]", name) else name


def title_of_file(path: str | PurePath) -> str:
    """Return a file's name as a title: without its ending, and with spaces for underscores."""
    return as_printable(PurePath(path).stem).replace("_", " ").strip()


def named_by_file(tracks: pd.DataFrame) -> np.ndarray:
    """Return, for each track, whether its title is its audio file's name."""
    if "audio" not in tracks or "title" not in tracks:
        return np.zeros(len(tracks), bool)
    cells = zip(tracks["audio"], tracks["title"].fillna(""), strict=True)
    return np.array([isinstance(audio, str) and title_of_file(audio) == title for audio, title in cells], bool)


def is_working_name(name: str) -> bool:
    """Return whether a name is no song's, such as "vocals", "upload 1041" or "mix final v2"."""
    name = name.casefold()
    words = set(re.findall(r"[^\W\d]+", name))
    return words <= _WORKING_WORDS or bool(_CODE.fullmatch(name) or _COUNTER.fullmatch(name))
