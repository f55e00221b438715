"""Stretches of tracks as queries of their own, cut from what was extracted and not from the audio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.features.arrays import Representation
from coverfuse.features.base import Modality

WINDOW, HOP = 30, 10  # seconds
LONG = 300  # seconds from which a recording may hold several works


def in_time(modalities: Sequence[Modality]) -> list[Modality]:
    """Those that can be cut."""
    return [modality for modality in modalities if type(modality).cut is not Modality.cut]


def durations(catalogue: Catalogue, rows: np.ndarray) -> np.ndarray:
    """The seconds of these rows, which are in order; 0 where no modality knows any time."""
    blank = pd.DataFrame(index=range(len(rows)))
    seconds = [own.seconds(catalogue.collection(own.name, rows, blank)) for own in in_time(catalogue.modalities)]
    return np.max([np.zeros(len(rows)), *seconds], axis=0)


def windows_of(rows: np.ndarray, seconds: np.ndarray, hop: int = HOP) -> pd.DataFrame:
    """Spans (``row``, ``start`` and ``end``) that cover tracks of these lengths."""
    counts = np.where(seconds > 0, np.ceil((seconds - WINDOW).clip(0) / hop) + 1, 0).astype(int)
    starts = hop * (np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts))
    ends = np.minimum(starts + WINDOW, seconds.repeat(counts))
    return pd.DataFrame({"row": rows.repeat(counts), "start": (ends - WINDOW).clip(0), "end": ends})


def with_cuts(catalogue: Catalogue, spans: pd.DataFrame) -> tuple[Catalogue, np.ndarray]:
    """The catalogue, by the modalities that can be cut, with the spans after its own tracks; and their rows."""
    modalities, old = in_time(catalogue.modalities), catalogue.extracted
    rows, places = np.unique(spans["row"], return_inverse=True)
    cuts = list(zip(places.tolist(), spans["start"], spans["end"], strict=True))
    arrays: dict[str, Representation] = {}
    for modality in modalities:
        cut = modality.cut(catalogue.collection(modality.name, rows, pd.DataFrame(index=rows)), cuts)
        before = old.arrays.get(modality.name, {})
        arrays[modality.name] = {name: [*before.get(name, [None] * len(old.tracks)), *own] for name, own in cut.items()}
    tracks = pd.concat([old.tracks[["id"]], pd.DataFrame({"id": [""] * len(spans)})], ignore_index=True)
    extracted = replace(
        old, tracks=tracks, arrays=arrays, offered=np.append(old.offered, np.zeros(len(spans), bool)), given=None
    )
    new_rows = len(catalogue) + np.arange(len(spans))
    return Catalogue(catalogue.index, extracted, modalities, catalogue.resources), new_rows
