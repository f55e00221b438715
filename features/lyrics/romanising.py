"""Text in any script as a rough skeleton of its sounds, so that two spellings of one lyric meet.

Arabic and Hebrew leave out vowels, Indic scripts imply them, Tamil does not tell t from d, and Japanese has no l.
What every script keeps is the order of a few broad classes of consonants.
"""

import numpy as np
import regex
from anyascii import anyascii

_CLASSES = ("kgqcx", "td", "pbf", "szj", "m", "n", "lr", "vw")
_DIGITS = {ord(letter): str(number) for number, letters in enumerate(_CLASSES, 1) for letter in letters}
_HISSED = regex.compile(r"t?ch|c(?=[ei])|ts|dz|dj")
_RUNS = (5, 6, 7)


def skeleton(text: str) -> np.ndarray:
    """A number from 1 to 8 for each consonant. A doubled one counts once."""
    # In other scripts a romanised c is never a k, and the Indic sign of any nasal comes out as m.
    latin = regex.sub(r"\P{Latin}+", lambda run: anyascii(run[0]).lower().replace("c", "s"), text)
    letters = regex.sub("m(?=[tdkgsj])", "n", _HISSED.sub("s", anyascii(latin).lower()))
    digits = regex.sub("[^a-z]", "", letters).translate(_DIGITS)
    single = regex.sub(r"(\d)\1+", r"\1", regex.sub("[a-z]", "", digits))
    return np.frombuffer(single.encode(), np.uint8) - np.uint8(ord("0"))


def runs_of(digits: np.ndarray) -> np.ndarray:
    """Each run of five to seven of a skeleton's consonants as one number."""
    runs = [np.convolve(digits.astype(np.int64), 9 ** np.arange(n), "valid") for n in _RUNS if n <= len(digits)]
    return np.concatenate([np.zeros(0, np.int64), *runs])
