"""What counts as a clip, and what as a long recording."""

import numpy as np

CLIP_SECONDS = 93  # a shorter track is taken for a part of a song
LONG_SECONDS = 300  # a longer track may hold several works


def is_clip(seconds: np.ndarray) -> np.ndarray:
    """Tell which of these lengths are clips'. A length of 0 is not known, and is no clip's."""
    return (seconds > 0) & (seconds < CLIP_SECONDS)


def is_long(seconds: np.ndarray) -> np.ndarray:
    return seconds > LONG_SECONDS
