"""Taking titles apart: which words say nothing, which name a performer, and which may name the song."""

import functools
import math
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass

import regex
from anyascii import anyascii

# Words that describe an upload, not a song. A part of a title made only of these is dropped.
_NOISE = set(
    """official oficial officiel music musical video videoclip clip audio lyric lyrics letra paroles visualizer
    visualiser hd hq 4k 1080p 720p mv m v cover covered covers version live acoustic unplugged remaster
    remastered remix mix edit radio single album lp ep mono stereo original full track song karaoke
    instrumental session sessions performance explicit clean demo bonus extended studio tribute medley piano
    guitar rock metal jazz new with w and the a en vivo ao topic vevo reprise take wmv avi mp3 mp4 flv rpm
    vinyl digital quality high sound subtitles subtitulado""".split()
)
_NOISE_PHRASE = regex.compile(
    r"\b(?:official (?:\w+ ){0,2}?(?:video|audio)|(?:music|lyrics?) video|(?:acoustic |live )?cover(?: version)?$"
    r"|(?:with )?lyrics$|(?:\d{4} )?remaster(?:ed)?(?: \d{4})?"
    r"|official$|on spotify.*|(?<=\w \w+ )live$|hd|hq|4k|wmv|avi|mp[34])\b"
)
_BRACKETS = regex.compile(r"[(\[{【]([^()\[\]{}【】]*)[)\]}】]")
_ASIDE = regex.compile(
    r"^(?:live (?:at|in|on|from)|from|feat|ft|featuring|cover(?:ed)? by|by|originally|prod)\b|\bcover$"
)
_GUESTS = regex.compile(r"\s(?:feat\.?|ft\.?|featuring|cover(?:ed)? by|live (?:at|from|@))\s.*", regex.IGNORECASE)
_SEPARATOR = regex.compile(r"\s[-–—~/⧸•·*+]+\s?|[-–—~]+\s|[–—|;\n\"“”«»「」『』]|:\s|[/⧸]{2}|\s{2,}|--")
_QUOTED = regex.compile(r"\s['‘](\w[^'‘’]*\w)['’](?=\s|$)")
_CREDIT = regex.compile(r"(?:cover(?:ed)? )?by \w|live (?:at|in|on|from) ")
_BY = regex.compile(r"(.+?) by (?!(?:me|you|my|your|the|a|an|side|now|day|night|love)\b)\w+ \w")
_SONG_WORDS = set(
    """i im ill ive me my you youre your we us it its is are be do dont cant wont to in on at with without for
    this that what when where how all no not so love""".split()
)
_BAND_WORDS = set("band orchestra trio quartet quintet brothers sisters singers choir ensemble".split())
_PLACEHOLDER = regex.compile(r"(?:(?:audio ?)?track|piste|pista|untitled|unknown|(?:new )?recording) ?\d*|0\d+|\d\d?")
_MOST_PARTS = 8


@dataclass(frozen=True)
class Part:
    """A stretch of a title that may be a song's name."""

    text: str  # folded
    performer: float = 0.0  # the chance that it names a performer instead
    weight: float = 1.0


def fold(text: str) -> str:
    """Reduce text to lower-case ASCII words, so that accents, case, punctuation and script hide no match."""
    text = unicodedata.normalize("NFKC", text).casefold()
    text = regex.sub(r"[\p{So}'’`]", "", text).replace("&", " and ")
    romanised = regex.sub("['`]", "", anyascii(text).lower())
    return " ".join(regex.findall(r"[a-z0-9]+", romanised))


def is_placeholder(title: str) -> bool:
    """Return whether a ripper or recorder made a title up, as "Track 04". Two of those are no evidence of a cover."""
    return len(title) < 30 and bool(_PLACEHOLDER.fullmatch(fold(title)))


@functools.lru_cache(maxsize=1 << 16)
def parts_of(title: str, performers: frozenset[str] = frozenset()) -> tuple[Part, ...]:
    """Split a song's or a video's title into parts, without the noise and the given (folded) performers' names."""
    title = unicodedata.normalize("NFKC", title)
    parts = _main_parts(title, performers)
    for part in list(parts):
        song_by_performer = _BY.match(part.text)
        if song_by_performer:
            parts.append(Part(song_by_performer[1], part.performer, weight=0.9))
    for aside in map(fold, _BRACKETS.findall(title)):
        if not _is_noise(aside) and not _ASIDE.search(aside) and aside.removeprefix("the ") not in performers:
            parts.append(Part(aside, performer=0.7, weight=0.8))
    if not parts and fold(title):
        parts = [Part(fold(title))]
    return tuple(parts[:_MOST_PARTS])


def _main_parts(title: str, performers: frozenset[str]) -> list[Part]:
    """Split what is outside a title's brackets at its separators, and guess which piece names the performer."""
    plain = _QUOTED.sub(r' "\1" ', _BRACKETS.sub("\0", title))
    plain = regex.sub(r"\s*\0\s*", " ", plain)  # one space, since two would be a separator
    pieces = [fold(_GUESTS.sub("", piece)) for piece in _SEPARATOR.split(plain)]
    credited = {_denoise(piece) for piece in pieces if piece.endswith(" cover") and len(pieces) > 1}
    pieces = [piece for piece in map(_denoise, pieces) if piece]
    names = [piece for piece in pieces if not _is_noise(piece) and not _CREDIT.match(piece)] or pieces[:1]
    other_names = [name for name in names if name.removeprefix("the ") not in performers]
    if len(other_names) < len(names) or len(names) < 2:  # the performer is known, or none is named
        return [Part(_without_performer(name, performers)) for name in other_names or names[-1:]]
    # "Performer - song" is the custom, except among those who upload covers.
    first_log_odds = -0.5 if regex.search(r"(?i)\bcover\b", title) else 1.5
    log_odds = [
        first_log_odds * (place == 0) + 0.7 * (place > 1) + (name in credited) + _log_odds_by_wording(name)
        for place, name in enumerate(names)
    ]
    return [Part(name, chance) for name, chance in zip(names, performer_chances(log_odds), strict=True)]


def performer_chances(log_odds: Sequence[float]) -> list[float]:
    """Convert parts' log odds of naming a performer to chances, given that just one of them names the song."""
    song_odds = [math.exp(-odds) for odds in log_odds]
    return [min(max(1 - odds / sum(song_odds), 0.02), 0.98) for odds in song_odds]


def _log_odds_by_wording(piece: str) -> float:
    """Return the log odds, from its words alone, that a piece names a performer and not a song."""
    words = set(piece.split())
    is_like_a_band = bool(words & _BAND_WORDS) or " and the " in piece
    return 2.0 * is_like_a_band - 1.2 * min(2, len(words & _SONG_WORDS))


def performer_names(*names: str) -> frozenset[str]:
    """Fold the names of an artist or a channel to the form that ``parts_of`` takes."""
    folded = (regex.sub(r"^the | ?(?:vevo|topic|official)$", "", fold(name)) for name in names)
    return frozenset(name for name in folded if name)


def _denoise(piece: str) -> str:
    """Fold a piece, and remove phrases such as "official video"."""
    return " ".join(_NOISE_PHRASE.sub(" ", fold(piece)).split())


def _is_noise(piece: str) -> bool:
    """Return whether a piece has only years, small numbers and words that describe an upload."""
    return all(word in _NOISE or regex.fullmatch(r"(?:19|20)\d\d|\d\d?", word) for word in piece.split())


def _without_performer(piece: str, performers: frozenset[str]) -> str:
    """Remove a performer's full name from a piece's start or end, as in "Hurt by Johnny Cash"."""
    for name in sorted(performers):
        if " " in name:
            piece = piece.removeprefix(f"{name} ").removesuffix(f" by {name}").removesuffix(f" {name}")
    return piece
