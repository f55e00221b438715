"""Cuts spans out of tracks, to be scored as tracks of their own. They are cut from the arrays, not from the audio."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from coverfuse.catalogue.catalogue import Catalogue
from coverfuse.features.arrays import Representation
from coverfuse.features.base import Modality

WINDOW_SECONDS = 30


def cuttable(modalities: Sequence[Modality]) -> list[Modality]:
    """Return the modalities that define ``cut``."""
    return [modality for modality in modalities if type(modality).cut is not Modality.cut]


def durations(catalogue: Catalogue, rows: np.ndarray) -> np.ndarray:
    """Return the seconds of these rows, which are in order; 0 where no modality knows any time."""
    seconds = np.zeros(len(rows))
    for modality in cuttable(catalogue.modalities):
        seconds = np.maximum(seconds, modality.seconds(catalogue.collection(modality.name, rows)))
    return seconds


def windows_of(rows: np.ndarray, seconds: np.ndarray, hop: int) -> pd.DataFrame:
    """Return spans (``row``, ``start`` and ``end``) that cover tracks of these lengths, one every ``hop`` seconds."""
    counts = np.where(seconds > 0, np.ceil((seconds - WINDOW_SECONDS).clip(0) / hop) + 1, 0).astype(int)
    numbers = np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)  # from 0 within each track
    ends = np.minimum(hop * numbers + WINDOW_SECONDS, seconds.repeat(counts))
    return pd.DataFrame({"row": rows.repeat(counts), "start": (ends - WINDOW_SECONDS).clip(0), "end": ends})


def with_cuts(
    catalogue: Catalogue, spans: pd.DataFrame, modalities: Sequence[Modality] | None = None
) -> tuple[Catalogue, np.ndarray]:
    """Return a catalogue that has the spans after the tracks, and the spans' rows in it. They are no candidates.

    It has these ``modalities``, or by default all that can be cut.
    """
    modalities = modalities or cuttable(catalogue.modalities)
    extracted = catalogue.extracted
    source_rows, positions = np.unique(spans["row"], return_inverse=True)
    cuts = list(zip(positions.tolist(), spans["start"], spans["end"], strict=True))
    arrays: dict[str, Representation] = {}
    for modality in modalities:
        of_cuts = modality.cut(catalogue.collection(modality.name, source_rows), cuts)
        of_tracks = extracted.arrays.get(modality.name, {})
        blanks = [None] * len(extracted.tracks)
        arrays[modality.name] = {name: [*of_tracks.get(name, blanks), *of_cuts[name]] for name in of_cuts}
    tracks = pd.concat([extracted.tracks[["id"]], pd.DataFrame({"id": [""] * len(spans)})], ignore_index=True)
    is_candidate = np.append(extracted.is_candidate, np.zeros(len(spans), bool))
    extended = replace(extracted, tracks=tracks, arrays=arrays, is_candidate=is_candidate, given=None)
    cut_rows = len(catalogue) + np.arange(len(spans))
    return Catalogue(catalogue.index, extended, modalities, catalogue.resources), cut_rows
