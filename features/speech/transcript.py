"""Joins the decoded windows of a track into its text, its phrases' states, and about when each is sung."""

from collections.abc import Sequence

import numpy as np
from rapidfuzz.distance import LCSseq

from coverfuse.features.arrays import Arrays, pack_text
from coverfuse.features.text.cleaning import clean_transcript, join_windows
from coverfuse.models.whisper.decoding import DecodedWindow

_PHRASE = 8  # tokens
_PHRASE_HOP = 6


def transcript_of(windows: Sequence[DecodedWindow], sung_times: Sequence[np.ndarray], language: str | None) -> Arrays:
    """Return a track's ``text``, ``language`` and phrase ``states`` and, if there is text, their times in seconds.

    ``sung_times`` are the times at which there is singing in each window. ``word_times`` and ``state_times`` are spread
    as those are.
    """
    text = clean_transcript(join_windows([window.text for window in windows]))
    if not text:
        return {"text": pack_text(""), "language": pack_text(""), "states": phrase_states([])}
    words_by_window = [window.text.split() for window in windows]
    states_by_window = [phrase_states([window]) for window in windows]
    raw_words = [word for words in words_by_window for word in words]
    raw_word_times = _spread_over_singing(words_by_window, sung_times)
    return {
        "text": pack_text(text),
        "language": pack_text(language or ""),
        "states": np.concatenate(states_by_window),
        "word_times": _times_after_cleaning(raw_word_times, raw_words, text.split()),
        "state_times": _spread_over_singing(states_by_window, sung_times),
    }


def phrase_states(windows: Sequence[DecodedWindow]) -> np.ndarray:
    """Average the decoder's states over every few tokens, to (phrases, width).

    In the mean of a whole window, a line that two songs share would be lost.
    """
    means = []
    for window in windows:
        last_start = max(1, len(window.states) - _PHRASE // 2)
        for start in range(0, last_start, _PHRASE_HOP):
            means.append(window.states[start : start + _PHRASE].mean(0, np.float32))
    return np.array(means, np.float16)


def _spread_over_singing(
    items_by_window: Sequence[Sequence | np.ndarray], sung_times: Sequence[np.ndarray]
) -> np.ndarray:
    """Return a time for each item, at evenly spaced quantiles of its window's sung times."""
    times = []
    for items, window_times in zip(items_by_window, sung_times, strict=True):
        quantiles = (np.arange(len(items)) + 0.5) / len(items)
        times.append(np.quantile(window_times, quantiles))
    return np.concatenate(times, dtype=np.float32)


def _times_after_cleaning(raw_times: np.ndarray, raw_words: list[str], cleaned_words: list[str]) -> np.ndarray:
    """Return a time for each cleaned word: that of the same raw word, or else one between its neighbours' times."""
    matched_places: list[int] = []
    matched_times: list[float] = []
    for block in LCSseq.editops(raw_words, cleaned_words).as_matching_blocks():
        matched_places += range(block.b, block.b + block.size)
        matched_times.extend(raw_times[block.a : block.a + block.size])
    if not matched_places:
        return np.full(len(cleaned_words), raw_times[0], np.float32)
    return np.interp(np.arange(len(cleaned_words)), matched_places, matched_times).astype(np.float32)
