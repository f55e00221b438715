"""The 34 phones that recordings and written lyrics share, and the folding of any IPA into them.

Singing blurs length, tone, stress, aspiration and vowel height, and languages disagree on them, so they
are dropped. A *phone string* holds one character for each phone, so string distances count phones.
"""

import unicodedata

import numpy as np
import regex

# Each phone and the IPA letters that fold into it.
_FOLDS = {
    "i": "ɪɨᵻɩ", "e": "ɛ", "a": "æɑɐʌä", "o": "ɔɒ", "u": "ʊɯʉᵿ", "ə": "ɘɜɤɚɝɞ", "y": "ʏ", "ø": "œɶɵ",
    "p": "", "b": "βɓʙ", "t": "ʈ", "d": "ðɖɗ", "k": "qc", "ɡ": "gɣɢɠ",
    "ts": "ʦʣ", "tʃ": "ʧʨ", "dʒ": "ʤʥɟʄ",
    "f": "ɸ", "v": "ʋⱱ", "θ": "", "s": "", "z": "", "ʃ": "ʂɕɧ", "ʒ": "ʐʑ", "x": "χç", "h": "ɦħ",
    "m": "ɱ", "n": "ɳ", "ɲ": "", "ŋ": "ɴ", "l": "ɫɭɬɮʟɺ", "r": "ɹɾɻʁʀɽ", "j": "ʝʎ", "w": "ɥʍɰ",
}  # fmt: skip
_AFFRICATES = {"tʃ": "tʃ", "tɕ": "tʃ", "tʂ": "tʃ", "ʈʂ": "tʃ", "dʒ": "dʒ", "dʑ": "dʒ", "dʐ": "dʒ", "ts": "ts"}
PHONES = tuple(_FOLDS)
_FIRST_CODE = ord("A")
_CODES = {phone: chr(_FIRST_CODE + number) for number, phone in enumerate(PHONES)}
_CODES |= {letter: _CODES[phone] for phone, letters in _FOLDS.items() for letter in letters}
_CODES |= {pair: _CODES[phone] for pair, phone in _AFFRICATES.items()}
_PHONE = regex.compile("|".join(sorted(_CODES, key=len, reverse=True)))
_MARKS = regex.compile(r"[\p{M}\p{Lm}]")

# Vowels: height, backness, rounding. Consonants: place, manner, voicing. All from 0 to 1.
_VOWELS = {
    "i": (1, 0, 0), "e": (0.5, 0, 0), "a": (0, 0.5, 0), "o": (0.45, 1, 1), "u": (1, 1, 1),
    "ə": (0.45, 0.5, 0.2), "y": (1, 0.1, 1), "ø": (0.5, 0.2, 1),
}  # fmt: skip
_CONSONANTS = {
    "p": (0, 0, 0), "b": (0, 0, 1), "t": (0.35, 0, 0), "d": (0.35, 0, 1), "k": (0.8, 0, 0), "ɡ": (0.8, 0, 1),
    "ts": (0.35, 0.2, 0), "tʃ": (0.5, 0.2, 0), "dʒ": (0.5, 0.2, 1), "f": (0.1, 0.35, 0), "v": (0.1, 0.35, 1),
    "θ": (0.25, 0.35, 0), "s": (0.35, 0.35, 0), "z": (0.35, 0.35, 1), "ʃ": (0.5, 0.35, 0),
    "ʒ": (0.5, 0.35, 1), "x": (0.8, 0.35, 0), "h": (1, 0.35, 0), "m": (0.1, 0.7, 1), "n": (0.35, 0.7, 1),
    "ɲ": (0.55, 0.7, 1), "ŋ": (0.6, 0.7, 1), "l": (0.35, 0.9, 1), "r": (0.45, 1, 1), "j": (0.7, 1, 1),
    "w": (0.05, 1, 1),
}  # fmt: skip

# How often each phone occurs, in a thousand, in the phone head's training text of 27 languages.
_FREQUENCIES = {
    "i": 79, "e": 92, "a": 119, "o": 62, "u": 35, "ə": 30, "y": 11, "ø": 7, "p": 25, "b": 17, "t": 57, "d": 43,
    "k": 39, "ɡ": 11, "ts": 2, "tʃ": 5, "dʒ": 3, "f": 12, "v": 14, "θ": 2, "s": 51, "z": 14, "ʃ": 7, "ʒ": 9,
    "x": 5, "h": 9, "m": 39, "n": 58, "ɲ": 2, "ŋ": 6, "l": 46, "r": 57, "j": 22, "w": 11,
}  # fmt: skip
SURPRISES = -np.log(np.array([_FREQUENCIES[phone] for phone in PHONES]) / 1000)
_MISHEARD = 0.3  # the share of a recording's phones that we expect to come out as another


def from_ipa(ipa: str) -> str:
    """The phone string of IPA text, with or without spaces between phones."""
    letters = _MARKS.sub("", unicodedata.normalize("NFD", ipa.replace("ç", "x")))
    return "".join(_CODES[phone] for phone in _PHONE.findall(letters))


def to_ipa(phones: str) -> str:
    """A phone string as IPA, with spaces between the phones."""
    return " ".join(PHONES[number] for number in to_numbers(phones))


def to_numbers(phones: str) -> np.ndarray:
    """Each phone's index in ``PHONES``."""
    return np.frombuffer(phones.encode("ascii"), np.uint8) - np.uint8(_FIRST_CODE)


def from_numbers(numbers: np.ndarray) -> str:
    """The phone string of indices into ``PHONES``."""
    return (numbers.astype(np.uint8) + np.uint8(_FIRST_CODE)).tobytes().decode("ascii")


def match_log_odds() -> np.ndarray:
    """For each two phones, how much likelier they are as two hearings of one sung phone than by chance.

    A phone is misheard mostly as one that sounds alike, and a rare phone's match tells more.
    """
    frequencies = np.array([_FREQUENCIES[phone] for phone in PHONES]) / sum(_FREQUENCIES.values())
    mistakes = frequencies**0.7 * np.exp(4 * _likeness()) * (1 - np.eye(len(PHONES)))
    heard_as = (1 - _MISHEARD) * np.eye(len(PHONES)) + _MISHEARD * mistakes / mistakes.sum(1, keepdims=True)
    together = heard_as.T @ (frequencies[:, None] * heard_as)
    return np.log(together / np.outer(together.sum(0), together.sum(0)))


def _likeness() -> np.ndarray:
    """How alike each two phones sound, from 0 (a vowel and a consonant) to 1 (the same phone)."""
    table = np.zeros((len(PHONES), len(PHONES)))
    for group, weights in ((_VOWELS, (0.6, 0.4, 0.2)), (_CONSONANTS, (0.7, 0.9, 0.15))):
        members = [PHONES.index(phone) for phone in group]
        traits = np.array(list(group.values()))
        distance = np.abs(traits[:, None] - traits[None]) @ weights
        table[np.ix_(members, members)] = (0.7 - distance).clip(0)
    np.fill_diagonal(table, 1)
    return table
