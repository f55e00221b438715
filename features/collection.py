"""What a modality works on: tracks without their labels, and what was extracted from their files."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.features.arrays import Arrays, Representation
from coverfuse.features.bags import Statistics
from coverfuse.features.resources import Model, Resources, Settings
from coverfuse.features.spans import audio_of


@dataclass
class Recording:
    """One track while its files are read. Audio is decoded once, however many modalities listen.

    Attributes:
        track: Its filled cells, by column.
        wanted: The names of the requests that the store could not answer.
        shared: Room for work that serves several requests.
        progress: If it is there, long work may call it with the share of the track that is done.

    Example:
        >>> def loudness(recording):
        ...     return {"rms": recording.samples.std(keepdims=True)}
    """

    track: dict[str, Any]
    wanted: set[str]
    shared: dict[str, Any] = field(default_factory=dict)
    progress: Callable[[float], None] | None = None

    @functools.cached_property
    def samples(self) -> np.ndarray:
        """The audio, as mono float32 at 16 kHz. If the track is a span of its file, only that span."""
        from coverfuse.features.decoding import decode

        audio = audio_of(self.track)
        if audio is None:
            raise KeyError("audio")
        return decode(audio)


@dataclass(frozen=True)
class Request:
    """Something to extract from each of some tracks' files. The results are kept in the store.

    Attributes:
        name: What ``Collection.parts`` finds the results by.
        settings: Everything besides the file that decides the result, such as a version and a model's digest. JSON.
        rows: For each track, whether it is wanted.
        extract: From a ``Recording`` to named arrays. It must be picklable, to run on a cluster.
        source: The column that holds the file.
        hint: A column whose value also decides the result.
        finish: For work that is faster in batches: from what ``extract`` gave for several tracks to their arrays.
        network: Whether it runs a network. On a cluster, only such requests get a share of a GPU.

    Example:
        >>> coverfuse.Request("loudness", 1, collection.has("audio"), loudness)
    """

    name: str
    settings: Any
    rows: np.ndarray
    extract: Callable[[Recording], Any]
    source: str = "audio"
    hint: str | None = None
    finish: Callable[[list[Any]], list[Arrays]] | None = None
    network: bool = True


@dataclass(frozen=True)
class Collection:
    """Some tracks as one modality sees them, a row each. There is no id and no work, so neither can leak.

    Attributes:
        tracks: The user's table.
        resources: The settings, the store and the workers.
        statistics: What is counted over the catalogue, such as how rare a term is.
        arrays: In ``represent``, its requests' results, as ``request.part``. Afterwards, what that returned.

    Example:
        >>> collection.parts("loudness", "rms")
    """

    tracks: pd.DataFrame
    resources: Resources
    statistics: Statistics
    arrays: Representation = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.tracks)

    @property
    def settings(self) -> Settings:
        """The user's choice of models and hardware."""
        return self.resources.settings

    @property
    def extracted(self) -> dict[str, list[Arrays | None]]:
        """Every request's ``results``, by its name."""
        requests = {name.rpartition(".")[0] for name in self.arrays}
        return {request: self.results(request) for request in requests}

    def has(self, *columns: str) -> np.ndarray:
        """For each track, whether the user filled in any of these ``columns``."""
        return has_any(self.tracks, columns)

    def text(self, column: str) -> list[str]:
        """A ``column`` as text, empty where it is missing."""
        return self.tracks[column].astype("str").fillna("").tolist() if column in self.tracks else [""] * len(self)

    def array(self, name: str) -> list[np.ndarray | None]:
        """Each track's array of this ``name``, or None."""
        return self.arrays.get(name) or [None] * len(self)

    def parts(self, request: str, name: str) -> list[np.ndarray | None]:
        """The array ``name`` of each result of a ``request``; None where there is no result."""
        return self.array(f"{request}.{name}")

    def results(self, request: str) -> list[Arrays | None]:
        """What a ``request`` gave for each track: None where it was not asked for, or the file was unreadable."""
        names = [name.removeprefix(f"{request}.") for name in self.arrays if name.startswith(f"{request}.")]
        results: list[Arrays] = [{} for _ in range(len(self))]
        for name in names:
            for result, array in zip(results, self.parts(request, name), strict=True):
                if array is not None:
                    result[name] = array
        return [result or None for result in results]

    def find_model(self, name: str | Path) -> Model:
        """The model with this path or Hugging Face ``name``, downloaded if need be."""
        return self.resources.find_model(name)


def has_any(tracks: pd.DataFrame, columns: tuple[str, ...]) -> np.ndarray:
    """For each track, whether any of these columns is filled in."""
    filled = [tracks[column].notna().to_numpy() for column in columns if column in tracks]
    return np.logical_or.reduce([np.zeros(len(tracks), bool), *filled])
