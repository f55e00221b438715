"""Grapheme-to-phoneme conversion (G2P): written lyrics to phones, each script read in its own language.

With the wrong voice, espeak-ng spells a foreign word out by the English names of its letters. So the text
is cut into runs of one script, and each run gets a voice that reads that script.
"""

import functools
import threading
import unicodedata
from typing import Any

import regex
from anyascii import anyascii

from coverfuse.features.text import espeak
from coverfuse.features.text.inventory import from_ipa

# The languages that espeak-ng reads in each script, the most widely sung first.
_LANGUAGES = {
    script: languages.split()
    for script, languages in {
        "Latin": "en es fr de pt it nl sv fi no da pl tr id cs hu ro vi hr sk sl ca et lv lt is sq sw af ms "
        "eu cy ga az uz bs la",
        "Cyrillic": "ru uk bg sr mk be kk ky tt ba", "Arabic": "ar fa ur ug sd", "Devanagari": "hi mr ne",
        "Greek": "el", "Sinhala": "si", "Tamil": "ta", "Bengali": "bn as", "Telugu": "te", "Kannada": "kn",
        "Malayalam": "ml", "Gujarati": "gu", "Gurmukhi": "pa", "Oriya": "or", "Hebrew": "he", "Thai": "th",
        "Hangul": "ko", "Han": "zh yue", "Hiragana": "ja", "Katakana": "ja", "Georgian": "ka",
        "Armenian": "hy", "Ethiopic": "am ti", "Myanmar": "my",
    }.items()
}  # fmt: skip
_VOICES = {"en": "en-us", "es": "es-419", "pt": "pt-br", "zh": "cmn", "no": "nb"}
_RUNS = regex.compile(
    "|".join(rf"(?P<{script}>\p{{{script}}}(?:\p{{{script}}}|\P{{L}}|\p{{Lm}})*)" for script in _LANGUAGES)
    + r"|(?P<other>\p{L}[\p{L}\p{M}]*)"
)
_KANA_AND_KANJI = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー々]+")
_READING = threading.Lock()
_ELISION = regex.compile(r"\b([cdjlmnst]|qu)' +|\b(\p{Greek})' *")  # alone, the letter would be named
_NOT_SPOKEN = regex.compile(r"[^\p{L}\p{M}\p{N}'\u200c\u200d]+")


def pronounce(text: str, language: str | None = None) -> str:
    """The phone string of ``text``. ``language`` is an ISO 639-1 code, and is detected when absent."""
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'").replace("᾽", "'")
    text = _ELISION.sub(lambda match: f"{match[1]}'" if match[1] else match[2], _NOT_SPOKEN.sub(" ", text))
    if language == "ja" or (language not in _LANGUAGES["Han"] and _is_japanese(text)):
        text = _KANA_AND_KANJI.sub(lambda run: _in_kana(run[0]), text)
    runs = [(str(match.lastgroup), match[0]) for match in _RUNS.finditer(text)]
    voices = {
        script: _voice(script, " ".join(words for other, words in runs if other == script), language)
        for script in {script for script, _ in runs}
    }
    spoken = ((anyascii(words).lower() if script == "other" else words, script) for script, words in runs)
    return "".join(from_ipa(espeak.to_ipa(words, voices[script])) for words, script in spoken)


def _is_japanese(text: str) -> bool:
    """Chinese lyrics may quote a little kana, but Japanese has more of it than a fifth of its kanji."""
    return len(regex.findall(r"[\p{Hiragana}\p{Katakana}]", text)) > len(regex.findall(r"\p{Han}", text)) / 5


def _in_kana(text: str) -> str:
    """espeak-ng cannot read kanji. One that the dictionary lacks is left out."""
    with _READING:
        words = [word.surface if word.phonetic == "*" else word.phonetic for word in _japanese().tokenize(text)]
    return regex.sub(r"\p{Han}", "", " ".join(words))


@functools.cache
def _japanese() -> Any:
    from janome.tokenizer import Tokenizer

    return Tokenizer()


def voice_of(language: str) -> str:
    """espeak-ng's voice for a language."""
    return _VOICES.get(language, language)


def _voice(script: str, text: str, language: str | None) -> str:
    languages = _LANGUAGES.get(script, ["id"])  # romanised text is read as Indonesian, letter by letter
    if language not in languages:
        language = languages[0] if len(languages) == 1 else _detect(text, tuple(languages))
    return voice_of(language)


@functools.lru_cache(maxsize=16)
def _detect(text: str, languages: tuple[str, ...]) -> str:
    import py3langid

    scores = dict(py3langid.rank(text))
    # A few words fit many languages about equally well, so the widely sung ones start ahead.
    return max(languages, key=lambda code: scores.get(code, -1e9) - 2.0 * min(languages.index(code), 4))
