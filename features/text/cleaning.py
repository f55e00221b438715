"""Removing what a transcriber writes when nobody sings: tags, stock phrases and loops."""

import difflib
import functools
import unicodedata

import regex

_LEAST_WORDS = 5  # different ones; a transcript of ours with fewer is a hallucination
_UNSPACED = r"\p{Han}\p{Hiragana}\p{Katakana}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}"
# Marks stay inside words: Indic vowel signs are marks. Scripts without spaces go character by character.
_WORD = regex.compile(rf"[{_UNSPACED}]\p{{M}}*|(?:(?![{_UNSPACED}])[\p{{L}}\p{{M}}\p{{N}}\u200c\u200d]|\b['’]\b)+")
_SOUNDS = (
    r"music|musique|m[uú]sica|musik|музыка|μουσική|音楽|音乐|音樂|음악|संगीत|موسيقى|applause|aplausos|laughter|laughs"
    r"|cheering|singing|instrumental|solo|silence|inaudible|chirping|chorus|verse|bridge|intro|outro"
)
_TAG = regex.compile(
    rf"\[[^\[\]]{{0,80}}\]|<[^<>]{{0,40}}>|[(*（][^()*（）\n]{{0,30}}\b(?:{_SOUNDS})\b[^()*（）\n]{{0,30}}[)*）]|[♪♫🎵🎶]",
    regex.IGNORECASE,
)
_SENTENCE = regex.compile(r"(?<=[.!?…])\s+|(?<=[。！？])|\n")
_STOCK_SENTENCE = regex.compile(
    rf"(?:(?:\w+ )?(?:{_SOUNDS})(?: (?:playing|plays|continues|ends|stops|fades(?: out)?))|(?:{_SOUNDS}) ?)+"
    r"|thank you(?: (?:very|so) much)?|thanks|bye(?: bye)?|the end|merci(?: beaucoup)?|(?:muchas )?gracias"
    r"|vielen dank|obrigad[oa]|grazie|blank audio"
    r"|.{0,30}(?:thanks? (?:you )?(?:so much )?for (?:watching|listening)|(?:please|like and|forget to) subscribe"
    r"|see you (?:in the )?next (?:time|video)|amara org|subtitles? by|sous titr|subt[ií]tulos|untertitel"
    r"|sottotitoli|suscr[ií]bete|gracias por ver|субтитр|продолжение следует|υπότιτλοι|altyazı|字 幕"
    r"|ご 視 聴|시청해).{0,60}"
)
_LONG_LOOP = regex.compile(r"(.{2,200}?)\1{2,}")
_FILLERS = set("oh ooh o ah aah uh yeah yes hey la na da mm mmm hmm whoa you i so the okay ok no thank".split())


def words_of(text: str) -> list[str]:
    """The words of a text, in lower case and without punctuation."""
    return _WORD.findall(unicodedata.normalize("NFKC", text).casefold().replace("’", "'"))


@functools.lru_cache(maxsize=4096)  # lyrics and phonemes both ask
def clean_lyrics(text: str) -> str:
    """The text without tags, stock phrases and loops; empty if no real words are left."""
    sentences = _SENTENCE.split(_TAG.sub("\n", text))
    kept = [sentence for sentence in sentences if not _STOCK_SENTENCE.fullmatch(" ".join(words_of(sentence)))]
    text = " ".join(_without_loops(" ".join(kept).split()))
    text = regex.sub(r"(\S{1,12}?)\1{4,}", r"\1\1", text)  # loops with no spaces in them
    return text if set(words_of(text)) - _FILLERS else ""


def clean_transcript(text: str) -> str:
    """Like ``clean_lyrics``, but stricter on loops, and a few stray words count as nothing."""
    text = clean_lyrics(_LONG_LOOP.sub(r"\1\1", text.replace("\ufffd", "")))  # the mark of a character cut in two
    return text if len(set(words_of(text))) >= _LEAST_WORDS else ""


def _without_loops(tokens: list[str], longest: int = 16) -> list[str]:
    """Keep at most two runs in a row of any phrase: songs repeat a line, and Whisper gets stuck on it."""
    kept: list[str] = []
    keys: list[str] = []
    for token in tokens:
        kept.append(token)
        keys.append(token.casefold().strip(".,!?¡¿…"))
        for size in range(1, min(longest, len(keys) // 3) + 1):
            if keys[-1] == keys[-1 - size] and keys[-2 * size :] == keys[-3 * size : -size]:
                del kept[-size:], keys[-size:]
                break
    return kept


def join_windows(texts: list[str]) -> str:
    """Join the texts of overlapping windows, writing once the words that both heard."""
    joined: list[str] = []
    for text in texts:
        tokens = clean_lyrics(text).split()
        tail, head = ([" ".join(words_of(token)) for token in part] for part in (joined[-10:], tokens[:10]))
        match = difflib.SequenceMatcher(None, tail, head).find_longest_match()
        if match.size >= 2 and len(tail) - match.a - match.size <= 2 and match.b <= 2:
            joined, tokens = joined[: len(joined) - len(tail) + match.a], tokens[match.b :]
        joined += tokens
    return " ".join(joined)
