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
_VOICES = {"en": "en-us", "es": "es-419", "pt": "pt-br", "zh": "cmn", "no": "nb"}  # where not the language's code
# A run of one script, in a group that is named after it. A word of any other script is in the group "other".
_SCRIPT_RUN = regex.compile(
    "|".join(rf"(?P<{script}>\p{{{script}}}(?:\p{{{script}}}|\P{{L}}|\p{{Lm}})*)" for script in _LANGUAGES)
    + r"|(?P<other>\p{L}[\p{L}\p{M}]*)"
)
_KANA_AND_KANJI = regex.compile(r"[\p{Han}\p{Hiragana}\p{Katakana}ー々]+")
_TOKENIZER_LOCK = threading.Lock()  # all threads share one Japanese tokenizer
# An elided word in French or Greek, such as "l' amour". Apart from the next word, its letter would be read by name.
_ELISION = regex.compile(r"\b(?P<french>[cdjlmnst]|qu)' +|\b(?P<greek>\p{Greek})' *")
_NOT_SPOKEN = regex.compile(r"[^\p{L}\p{M}\p{N}'\u200c\u200d]+")
# A few words fit many languages about equally well, so in detection the widely sung ones start ahead.
_RANK_PENALTY = 2.0  # taken from a language's score for each one that comes before it in ``_LANGUAGES``
_MAX_PENALISED_RANK = 4  # the languages from here on start level


def pronounce(text: str, language: str | None = None) -> str:
    """Convert a ``text`` to a phone string. ``language`` is an ISO 639-1 code, and is detected when absent."""
    text = unicodedata.normalize("NFKC", text).lower().replace("’", "'").replace("᾽", "'")
    text = _NOT_SPOKEN.sub(" ", text)
    text = _ELISION.sub(_close_elision, text)
    if language == "ja" or (language not in _LANGUAGES["Han"] and _is_japanese(text)):
        text = _KANA_AND_KANJI.sub(lambda run: _in_kana(run[0]), text)

    runs = [(str(match.lastgroup), match[0]) for match in _SCRIPT_RUN.finditer(text)]
    voices = {}
    for script in {script for script, _ in runs}:
        text_in_script = " ".join(words for run_script, words in runs if run_script == script)
        voices[script] = _choose_voice(script, text_in_script, language)

    phones = []
    for script, words in runs:
        readable = anyascii(words).lower() if script == "other" else words
        phones.append(from_ipa(espeak.to_ipa(readable, voices[script])))
    return "".join(phones)


def _close_elision(match: regex.Match) -> str:
    """Return an elided word as it joins the next: with its apostrophe in French, and without it in Greek."""
    return f"{match['french']}'" if match["french"] else match["greek"]


def _is_japanese(text: str) -> bool:
    """Tell Japanese by having more kana than a fifth of its kanji. Chinese lyrics may quote a little kana."""
    kana_count = len(regex.findall(r"[\p{Hiragana}\p{Katakana}]", text))
    kanji_count = len(regex.findall(r"\p{Han}", text))
    return kana_count > kanji_count / 5


def _in_kana(text: str) -> str:
    """Respell Japanese in kana, since espeak-ng cannot read kanji. A kanji that the dictionary lacks is left out."""
    with _TOKENIZER_LOCK:
        tokens = _japanese_tokenizer().tokenize(text)
        words = [token.surface if token.phonetic == "*" else token.phonetic for token in tokens]
    return regex.sub(r"\p{Han}", "", " ".join(words))


@functools.cache
def _japanese_tokenizer() -> Any:
    from janome.tokenizer import Tokenizer

    return Tokenizer()


def voice_of(language: str) -> str:
    """Return espeak-ng's voice for a language."""
    return _VOICES.get(language, language)


def _choose_voice(script: str, text: str, language: str | None) -> str:
    """Return the voice for a text in one script: the ``language``'s if it has that script, or else a detected one."""
    languages = _LANGUAGES.get(script, ["id"])  # romanised text is read as Indonesian, letter by letter
    if language not in languages:
        language = languages[0] if len(languages) == 1 else _detect_language(text, tuple(languages))
    return voice_of(language)


@functools.lru_cache(maxsize=16)
def _detect_language(text: str, languages: tuple[str, ...]) -> str:
    """Return the likeliest of these ``languages`` for a text."""
    import py3langid

    scores = dict(py3langid.rank(text))

    def penalised_score(language: str) -> float:
        rank = min(languages.index(language), _MAX_PENALISED_RANK)
        return scores.get(language, -1e9) - _RANK_PENALTY * rank

    return max(languages, key=penalised_score)
