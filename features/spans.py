"""Tracks that are only a span of their audio file, such as one song of an album."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.features.arrays import digest

SPAN_COLUMNS = ("audio_start", "audio_end")


@dataclass(frozen=True)
class FileSpan:
    """The audio of a file from ``start`` to ``end``, in seconds. By default, all of it."""

    path: str | Path
    start: float = 0.0
    end: float = math.inf


Audio = str | Path | FileSpan | np.ndarray  # an array is mono samples at ``decoding.RATE``


def audio_of(track: Mapping[str, Any]) -> Audio | None:
    """Return a track's audio as the functions of ``decoding`` take it, or None if it has none.

    Samples are returned whole: ``load_tracks`` has already cut a waveform to its span.
    """
    audio = track.get("audio")
    if not isinstance(audio, str):
        return audio if isinstance(audio, np.ndarray) else None
    span = FileSpan(audio, _seconds(track, "audio_start", 0.0), _seconds(track, "audio_end", math.inf))
    return audio if span == FileSpan(audio) else span


def span_digest(file_digest: str, track: Mapping[str, Any]) -> str:
    """Combine a hash of a track's audio file with the track's span. Without a span, the hash is unchanged."""
    audio = audio_of(track)
    return digest((file_digest, audio.start, audio.end)) if isinstance(audio, FileSpan) else file_digest


def _seconds(track: Mapping[str, Any], column: str, default: float) -> float:
    cell = track.get(column, default)
    return default if pd.isna(cell) else float(cell)
