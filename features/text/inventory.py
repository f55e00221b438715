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
# Two IPA letters that make one phone.
_AFFRICATES = {"tʃ": "tʃ", "tɕ": "tʃ", "tʂ": "tʃ", "ʈʂ": "tʃ", "dʒ": "dʒ", "dʑ": "dʒ", "dʐ": "dʒ", "ts": "ts"}
PHONES = tuple(_FOLDS)
_FIRST_CODE = ord("A")  # the character of the first phone in a phone string


def _codes_by_spelling() -> dict[str, str]:
    """Map each IPA letter, or pair of letters, to the character of its phone."""
    codes = {phone: chr(_FIRST_CODE + number) for number, phone in enumerate(PHONES)}
    for phone, letters in _FOLDS.items():
        codes |= dict.fromkeys(letters, codes[phone])
    for spelling, phone in _AFFRICATES.items():
        codes[spelling] = codes[phone]
    return codes


_CODES = _codes_by_spelling()
_SPELLING = regex.compile("|".join(sorted(_CODES, key=len, reverse=True)))  # two letters are tried before one
_MARKS = regex.compile(r"[\p{M}\p{Lm}]")  # diacritics, and the signs of length and stress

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
# How much a difference in each of those three traits counts.
_VOWEL_TRAIT_WEIGHTS = (0.6, 0.4, 0.2)
_CONSONANT_TRAIT_WEIGHTS = (0.7, 0.9, 0.15)

# How often each phone occurs, in a thousand, in the phone head's training text of 27 languages.
_FREQUENCIES = {
    "i": 79, "e": 92, "a": 119, "o": 62, "u": 35, "ə": 30, "y": 11, "ø": 7, "p": 25, "b": 17, "t": 57, "d": 43,
    "k": 39, "ɡ": 11, "ts": 2, "tʃ": 5, "dʒ": 3, "f": 12, "v": 14, "θ": 2, "s": 51, "z": 14, "ʃ": 7, "ʒ": 9,
    "x": 5, "h": 9, "m": 39, "n": 58, "ɲ": 2, "ŋ": 6, "l": 46, "r": 57, "j": 22, "w": 11,
}  # fmt: skip
SURPRISALS = -np.log(np.array([_FREQUENCIES[phone] for phone in PHONES]) / 1000)  # of each phone, in nats
_ERROR_RATE = 0.3  # the share of a recording's phones that we expect to come out as another


def from_ipa(ipa: str) -> str:
    """Convert IPA text, with or without spaces between its phones, to a phone string."""
    letters = _MARKS.sub("", unicodedata.normalize("NFD", ipa.replace("ç", "x")))
    return "".join(_CODES[spelling] for spelling in _SPELLING.findall(letters))


def to_ipa(phones: str) -> str:
    """Convert a phone string to IPA, with spaces between the phones."""
    return " ".join(PHONES[number] for number in to_numbers(phones))


def to_numbers(phones: str) -> np.ndarray:
    """Convert a phone string to indices into ``PHONES``."""
    return np.frombuffer(phones.encode("ascii"), np.uint8) - np.uint8(_FIRST_CODE)


def from_numbers(numbers: np.ndarray) -> str:
    """Convert indices into ``PHONES`` to a phone string."""
    return (numbers.astype(np.uint8) + np.uint8(_FIRST_CODE)).tobytes().decode("ascii")


def match_log_odds() -> np.ndarray:
    """Return, for each two phones, the log odds that they are two hearings of one sung phone, against chance.

    A phone is misheard mostly as one that sounds alike, and a rare phone's match tells more.
    """
    frequencies = np.array([_FREQUENCIES[phone] for phone in PHONES]) / sum(_FREQUENCIES.values())
    identity = np.eye(len(PHONES))
    error_weights = frequencies**0.7 * np.exp(4 * _similarities()) * (1 - identity)
    errors = _ERROR_RATE * error_weights / error_weights.sum(1, keepdims=True)
    confusion = (1 - _ERROR_RATE) * identity + errors  # (sung, heard): the probability of hearing each phone
    joint = confusion.T @ (frequencies[:, None] * confusion)  # the probability of each two hearings
    marginal = joint.sum(0)
    return np.log(joint / np.outer(marginal, marginal))


def _similarities() -> np.ndarray:
    """Return how alike each two phones sound, from 0 (a vowel and a consonant) to 1 (the same phone)."""
    table = np.zeros((len(PHONES), len(PHONES)))
    for group, weights in ((_VOWELS, _VOWEL_TRAIT_WEIGHTS), (_CONSONANTS, _CONSONANT_TRAIT_WEIGHTS)):
        members = [PHONES.index(phone) for phone in group]
        traits = np.array(list(group.values()))
        distance = np.abs(traits[:, None] - traits[None]) @ weights
        table[np.ix_(members, members)] = (0.7 - distance).clip(0)
    np.fill_diagonal(table, 1)
    return table
