"""Songs with timed lines, cut into the windows that CTC trains on."""

from collections.abc import Callable, Iterator
from pathlib import Path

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

Line = tuple[float, float, np.ndarray]


def cut_windows(lines: pd.DataFrame, folder: Path, prepare: Callable[[np.ndarray], np.ndarray]) -> list[SungWindow]:
    """Windows of every song in ``lines``. What ``prepare`` makes of their samples is kept in ``folder``.

    Files are named by the songs' ``digest``, so a second run prepares only what is missing.
    """
    windows = []
    for digest, song in tqdm(lines.groupby("digest", sort=False), desc="preparing", disable=None, leave=False):
        samples = decode(song["audio"].iloc[0])
        talked = song["text"].str.lower().str.startswith(TALK)
        sung, talk = song[~talked & (song["text"] != "")], song[talked]
        voices = [part[["start", "end"]].to_numpy() for part in (sung, talk, talk[talk["text"].str.lower() == TALK])]
        for start, end, inside in _spans(timed_phones(song), len(samples) / RATE):
            file = folder / f"{digest}-{start:.2f}.npy"
            if not file.exists():
                prepared = prepare(samples[round(start * RATE) :][: round(min(end - start + 1, WINDOW) * RATE)])
                with replacing(file) as path:
                    np.save(path, prepared.astype(np.float16))
            timed = [(a - start, b - start, phones) for a, b, phones in inside]
            windows.append(SungWindow(file, end - start, timed, *(spans - start for spans in voices)))
    return windows


def timed_phones(song: pd.DataFrame) -> list[Line]:
    """The lines in order, with those that overlap joined."""
    lines: list[Line] = []
    for start, end, text, language in song.sort_values("start")[["start", "end", "text", "language"]].to_numpy():
        phones = to_numbers(pronounce(text.lower().removeprefix(TALK), language or None)).astype(int)
        if lines and len(phones) and start < lines[-1][1] - 0.2:
            lines[-1] = (lines[-1][0], max(end, lines[-1][1]), np.concatenate([lines[-1][2], phones]))
        elif len(phones):
            lines.append((start, end, phones))
    return lines


def _spans(lines: list[Line], duration: float) -> Iterator[tuple[float, float, list[Line]]]:
    """Stretches of at most a window, one after another. Each ends where the next line would not fit."""
    start = 0.0
    while start < duration - 1:
        end = min(start + WINDOW, duration)
        cut = next((line for line in lines if line[0] < end < line[1]), None)
        if cut is not None and cut[0] < start + 1:  # a line longer than a window teaches nothing
            start = cut[1]
            continue
        end = end if cut is None else cut[0]
        yield start, end, [line for line in lines if start <= (line[0] + line[1]) / 2 < end]
        start = end
