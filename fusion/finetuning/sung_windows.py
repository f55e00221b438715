"""Songs with timed lines, cut into the windows that CTC trains on."""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from tqdm import tqdm

from coverfuse.features.decoding import RATE, decode
from coverfuse.features.speech.frames import WINDOW
from coverfuse.features.text.g2p import pronounce
from coverfuse.features.text.inventory import to_numbers
from coverfuse.io.atomic import replacing
from coverfuse.io.timed_lyrics import TALK
from coverfuse.models.training.ctc import SungWindow

_MAX_OVERLAP = 0.2  # seconds; lines that overlap by more are joined
_MIN_WINDOW = 1  # seconds
_TRAILING_CONTEXT = 1  # seconds of audio that are kept after a window's end, where they fit


class Line(NamedTuple):
    """A line of a song, with its times in seconds."""

    start: float
    end: float
    phones: np.ndarray  # their numbers in the inventory


def cut_windows(lines: pd.DataFrame, folder: Path, prepare: Callable[[np.ndarray], np.ndarray]) -> list[SungWindow]:
    """Cut every song in ``lines`` into windows, and save in ``folder`` what ``prepare`` makes of each one's samples.

    Files are named by the songs' ``digest`` column, so a second run prepares only what is missing.
    """
    windows = []
    for digest, song in tqdm(lines.groupby("digest", sort=False), desc="preparing", disable=None, leave=False):
        samples = decode(song["audio"].iloc[0])
        sung, talk, untranscribed_talk = _voice_spans(song)
        for start, end, window_lines in _window_spans(timed_phones(song), len(samples) / RATE):
            file = folder / f"{digest}-{start:.2f}.npy"
            if not file.exists():
                first_sample = round(start * RATE)
                sample_count = round(min(end - start + _TRAILING_CONTEXT, WINDOW) * RATE)
                prepared = prepare(samples[first_sample:][:sample_count])
                with replacing(file) as path:
                    np.save(path, prepared.astype(np.float16))
            # A window's times count from its own start.
            shifted = [(line.start - start, line.end - start, line.phones) for line in window_lines]
            windows.append(
                SungWindow(file, end - start, shifted, sung - start, talk - start, untranscribed_talk - start)
            )
    return windows


def timed_phones(song: pd.DataFrame) -> list[Line]:
    """Pronounce a song's lines, and return them in order. Overlapping lines are joined, and empty ones dropped."""
    lines: list[Line] = []
    for start, end, text, language in song.sort_values("start")[["start", "end", "text", "language"]].to_numpy():
        words = text.lower().removeprefix(TALK)
        phones = to_numbers(pronounce(words, language or None)).astype(int)
        if not len(phones):
            continue
        if lines and start < lines[-1].end - _MAX_OVERLAP:
            previous = lines[-1]
            lines[-1] = Line(previous.start, max(end, previous.end), np.concatenate([previous.phones, phones]))
        else:
            lines.append(Line(start, end, phones))
    return lines


def _voice_spans(song: pd.DataFrame) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the (lines, 2) starts and ends of singing, of talk, and of the talk whose words are not given."""
    texts = song["text"].str.lower()
    is_talk = texts.str.startswith(TALK)
    is_sung = ~is_talk & (texts != "")
    spans = song[["start", "end"]]
    return spans[is_sung].to_numpy(), spans[is_talk].to_numpy(), spans[texts == TALK].to_numpy()


def _window_spans(lines: list[Line], duration: float) -> Iterator[tuple[float, float, list[Line]]]:
    """Yield the start, the end and the lines of each window in turn. A window ends before a line that it would cut."""
    start = 0.0
    while start < duration - _MIN_WINDOW:
        end = min(start + WINDOW, duration)
        cut_line = next((line for line in lines if line.start < end < line.end), None)
        if cut_line is not None:
            if cut_line.start < start + _MIN_WINDOW:  # a line that is longer than a window cannot be trained on
                start = cut_line.end
                continue
            end = cut_line.start
        yield start, end, [line for line in lines if start <= (line.start + line.end) / 2 < end]
        start = end
