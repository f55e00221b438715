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
    """Lower-case ASCII words, so that accents, case, punctuation and script hide no match."""
    text = regex.sub(r"[\p{So}'’`]", "", unicodedata.normalize("NFKC", text).casefold()).replace("&", " and ")
    return " ".join(regex.findall(r"[a-z0-9]+", regex.sub("['`]", "", anyascii(text).lower())))


def is_placeholder(title: str) -> bool:
    """Whether a ripper or recorder made it up, as "Track 04": two of those are no evidence of a cover."""
    return len(title) < 30 and bool(_PLACEHOLDER.fullmatch(fold(title)))


@functools.lru_cache(maxsize=1 << 16)
def parts_of(title: str, performers: frozenset[str] = frozenset()) -> tuple[Part, ...]:
    """The parts of a song's or a video's title, less the noise and the given (folded) performers' names."""
    title = unicodedata.normalize("NFKC", title)
    plain = regex.sub(r"\s*\0\s*", " ", _QUOTED.sub(r' "\1" ', _BRACKETS.sub("\0", title)))
    pieces = [fold(_GUESTS.sub("", piece)) for piece in _SEPARATOR.split(plain)]
    credited = {_denoise(piece) for piece in pieces if piece.endswith(" cover") and len(pieces) > 1}
    pieces = [piece for piece in map(_denoise, pieces) if piece]
    named = [piece for piece in pieces if not _is_noise(piece) and not _CREDIT.match(piece)] or pieces[:1]
    unknown = [piece for piece in named if piece.removeprefix("the ") not in performers]
    if len(unknown) < len(named) or len(named) < 2:  # the performer is known, or none is named
        parts = [Part(_without(piece, performers)) for piece in unknown or named[-1:]]
    else:
        # "Performer - song" is the custom, except among those who upload covers.
        first = -0.5 if regex.search(r"(?i)\bcover\b", title) else 1.5
        odds = [
            first * (n == 0) + 0.7 * (n > 1) + (piece in credited) + _wording(piece) for n, piece in enumerate(named)
        ]
        parts = [Part(piece, chance) for piece, chance in zip(named, performer_chances(odds), strict=True)]
    parts += [Part(by[1], part.performer, 0.9) for part in parts if (by := _BY.match(part.text))]
    asides = [fold(aside) for aside in _BRACKETS.findall(title)]
    asides = [aside for aside in asides if not _is_noise(aside) and not _ASIDE.search(aside)]
    parts += [Part(aside, 0.7, 0.8) for aside in asides if aside.removeprefix("the ") not in performers]
    return tuple(parts[:_MOST_PARTS]) or ((Part(fold(title)),) if fold(title) else ())


def performer_chances(log_odds: Sequence[float]) -> list[float]:
    """For each of a title's parts the chance that it is not the song, given that just one of them is."""
    songs = [math.exp(-odds) for odds in log_odds]
    return [min(max(1 - song / sum(songs), 0.02), 0.98) for song in songs]


def _wording(piece: str) -> float:
    """The log odds, from its words alone, that a piece names a performer and not a song."""
    words = set(piece.split())
    return 2.0 * bool(words & _BAND_WORDS or " and the " in piece) - 1.2 * min(2, len(words & _SONG_WORDS))


def performer_names(*names: str) -> frozenset[str]:
    """An artist or a channel, in the form that ``parts_of`` takes."""
    folded = (regex.sub(r"^the | ?(?:vevo|topic|official)$", "", fold(name)) for name in names)
    return frozenset(name for name in folded if name)


def _denoise(piece: str) -> str:
    return " ".join(_NOISE_PHRASE.sub(" ", fold(piece)).split())


def _is_noise(piece: str) -> bool:
    return all(word in _NOISE or regex.fullmatch(r"(?:19|20)\d\d|\d\d?", word) for word in piece.split())


def _without(piece: str, performers: frozenset[str]) -> str:
    """The piece less a performer's full name at its start or end, as in "Hurt by Johnny Cash"."""
    for name in sorted(performers):
        if " " in name:
            piece = piece.removeprefix(f"{name} ").removesuffix(f" by {name}").removesuffix(f" {name}")
    return piece
