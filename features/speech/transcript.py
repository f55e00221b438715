"""From the decoded windows of a track to its text, its phrases' states, and about when each is sung."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from coverfuse.features.arrays import Arrays, pack_text
from coverfuse.features.text.cleaning import clean_transcript, join_windows
from coverfuse.models.whisper.decoding import Decoded

_PHRASE, _PHRASE_HOP = 8, 6  # tokens


def transcript_of(windows: Sequence[Decoded], sung: Sequence[np.ndarray], language: str | None) -> Arrays:
    """``sung`` are seconds at which there is singing in each window. Its words are spread as those are."""
    text = clean_transcript(join_windows([window.text for window in windows]))
    if not text:
        return {"text": pack_text(""), "language": pack_text(""), "states": phrase_states([])}
    words, states = [window.text.split() for window in windows], [phrase_states([window]) for window in windows]
    written = [word for own in words for word in own]
    return {
        "text": pack_text(text),
        "language": pack_text(language or ""),
        "states": np.concatenate(states),
        "word_times": _carried_over(_spread(words, sung), written, text.split()),
        "state_times": _spread(states, sung),
    }


def phrase_states(windows: Sequence[Decoded]) -> np.ndarray:
    """The means of the decoder's states over every few tokens. Over a whole window, a shared line would be lost."""
    starts = (
        (w.states, start) for w in windows for start in range(0, max(1, len(w.states) - _PHRASE // 2), _PHRASE_HOP)
    )
    return np.array([states[start : start + _PHRASE].mean(0, np.float32) for states, start in starts], np.float16)


def _spread(items: Sequence[Sequence | np.ndarray], sung: Sequence[np.ndarray]) -> np.ndarray:
    """A time for each of each window's items."""
    shares = ((np.arange(len(own)) + 0.5) / len(own) for own in items)
    return np.concatenate(list(map(np.quantile, sung, shares)), dtype=np.float32)


def _carried_over(times: np.ndarray, written: list[str], cleaned: list[str]) -> np.ndarray:
    """The ``times`` of the written words, for those that cleaning left of them."""
    blocks = LCSseq.editops(written, cleaned).as_matching_blocks()
    same = [(block.b + step, times[block.a + step]) for block in blocks for step in range(block.size)]
    places, known = zip(*same or [(0, times[0])], strict=True)
    return np.interp(np.arange(len(cleaned)), places, known).astype(np.float32)
