"""Text in any script as a rough skeleton of its sounds, so that two spellings of one lyric meet.

Arabic and Hebrew leave out vowels, Indic scripts imply them, Tamil does not tell t from d, and Japanese has no l.
What every script keeps is the order of a few broad classes of consonants.
"""

import numpy as np
import regex
from anyascii import anyascii

_CONSONANT_CLASSES = ("kgqcx", "td", "pbf", "szj", "m", "n", "lr", "vw")  # numbered from 1
SKELETON_BASE = len(_CONSONANT_CLASSES) + 1  # every number in a skeleton is below this
_LETTER_TO_DIGIT = str.maketrans(
    "".join(_CONSONANT_CLASSES),
    "".join(str(number) * len(letters) for number, letters in enumerate(_CONSONANT_CLASSES, 1)),
)
_SIBILANT_SPELLING = regex.compile(r"t?ch|c(?=[ei])|ts|dz|dj")
_NGRAM_SIZES = (5, 6, 7)


def skeleton(text: str) -> np.ndarray:
    """Reduce a text to a number from 1 to 8 for each consonant. A doubled one counts once."""
    # In other scripts, a romanised c is never a k.
    latin = regex.sub(r"\P{Latin}+", lambda run: anyascii(run[0]).lower().replace("c", "s"), text)
    letters = _SIBILANT_SPELLING.sub("s", anyascii(latin).lower())
    letters = regex.sub("m(?=[tdkgsj])", "n", letters)  # the Indic sign of any nasal is romanised as m
    letters = regex.sub("[^a-z]", "", letters)
    digits = regex.sub("[a-z]", "", letters.translate(_LETTER_TO_DIGIT))  # drops the letters of no class
    undoubled = regex.sub(r"(\d)\1+", r"\1", digits)
    return np.frombuffer(undoubled.encode(), np.uint8) - np.uint8(ord("0"))


def consonant_ngrams(consonants: np.ndarray) -> np.ndarray:
    """Encode each run of five to seven of a skeleton's ``consonants`` as one number, of which they are the digits."""
    digits = consonants.astype(np.int64)
    ngrams = [np.zeros(0, np.int64)]
    for size in _NGRAM_SIZES:
        if size <= len(digits):
            ngrams.append(np.convolve(digits, SKELETON_BASE ** np.arange(size), "valid"))
    return np.concatenate(ngrams)
