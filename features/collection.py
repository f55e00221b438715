"""What a modality works on: tracks without their labels, the user's settings, and the store."""

import functools
import json
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np
import pandas as pd
import xxhash

from coverfuse.features.bags import Statistics
from coverfuse.models.folders import CARD, read_card
from coverfuse.models.hub import locate, weight_files

Arrays = dict[str, np.ndarray]
Representation = dict[str, list[np.ndarray | None]]  # by name, an array for each track that has one
T = TypeVar("T")
R = TypeVar("R")
NETWORK = threading.Lock()  # held while a network runs, since one already uses every core
_BATCH = 256  # texts or chroma arrays


class Cache(Protocol):
    """The store, as far as modalities know it."""

    def get(self, kind: str, key: str) -> Arrays | None: ...
    def put(self, kind: str, key: str, arrays: Arrays) -> None: ...
    def file_digest(self, path: str | Path) -> str: ...


class Workers(Protocol):
    """Threads here, or a cluster. ``work`` must be picklable; it may use a GPU if it runs a ``network``."""

    def map(self, work: Callable[[T], R], items: Sequence[T], label: str, *, network: bool = False) -> Iterator[R]: ...


@dataclass(frozen=True)
class Settings:
    """The user's choice of models and hardware."""

    device: str = "auto"
    jobs: int = 1
    ray: str | None = None
    whisper: str | None = None
    recogniser: str | None = None
    models: dict[str, Path] = field(default_factory=dict)  # fine-tuned models' folders, by kind


@dataclass(frozen=True)
class Model:
    """A model that a modality uses."""

    name: str
    path: Path
    digest: str
    card: dict[str, Any] = field(compare=False)  # empty unless coverfuse trained it

    def local_path(self) -> Path:
        """The model's files on this machine: a cluster's node downloads its own copy."""
        return self.path if self.path.exists() else locate(self.name)


@dataclass
class Recording:
    """One track while its files are read. Audio is decoded once, however many modalities listen."""

    track: dict[str, Any]
    wanted: set[str]  # names of the requests that the store could not answer
    shared: dict[str, Any] = field(default_factory=dict)  # for work that serves several requests

    @functools.cached_property
    def samples(self) -> np.ndarray:
        """Mono float32 at 16 kHz."""
        from coverfuse.features.decoding import decode

        return decode(self.track["audio"])


@dataclass(frozen=True)
class Request:
    """Something to extract from each of some tracks' files."""

    name: str
    settings: Any  # everything besides the file that decides the result; JSON
    rows: np.ndarray  # for each track, whether it is wanted
    extract: Callable[[Recording], Arrays]  # picklable, to run on a cluster
    source: str = "audio"  # the column that holds the file
    hint: str | None = None  # a column whose value also decides the result


class Collection:
    """Queries and catalogue together, one row each. There is no id and no work, so neither can leak."""

    def __init__(self, tracks: pd.DataFrame, catalogue: np.ndarray, settings: Settings, cache: Cache, workers: Workers):
        self.tracks = tracks.drop(columns=["id", "work", "dataset", "role"], errors="ignore")
        self.statistics = Statistics(catalogue)  # of the candidates
        self.settings, self.cache, self.workers = settings, cache, workers
        self.representations: dict[str, Representation] = {}  # by modality
        self.extracted: dict[str, list[Arrays | None]] = {}
        self.models: dict[str, Model] = {}  # those in use, by "modality.role"
        self.shared: dict[str, Any] = {}  # for objects that serve several modalities

    def __len__(self) -> int:
        return len(self.tracks)

    def has(self, column: str) -> np.ndarray:
        """For each track, whether the user filled in this column."""
        return self.tracks[column].notna().to_numpy() if column in self.tracks else np.zeros(len(self), bool)

    def text(self, column: str) -> list[str]:
        """A column as text, empty where it is missing."""
        return self.tracks[column].astype("str").fillna("").tolist() if column in self.tracks else [""] * len(self)

    def results(self, request: str) -> list[Arrays | None]:
        """What a request gave for each track: None where it was not asked for, or the file was unreadable."""
        return self.extracted.get(request, [None] * len(self))

    def parts(self, request: str, name: str) -> list[np.ndarray | None]:
        """One array of each of a request's results."""
        return [result[name] if result else None for result in self.results(request)]

    def use_model(self, role: str, name: str | Path) -> Model:
        """Find a model, and note that ``role`` (``modality.part``) depends on it."""
        self.models[role] = find_model(name, self.cache)
        return self.models[role]

    def cached(
        self, name: str, settings: Any, items: Sequence[T | None], compute: Callable[[list[T]], list[Arrays]]
    ) -> list[Arrays | None]:
        """``compute`` of each item (text or an array), from the store where it is there. None stays None."""
        kind = store_kind(name, settings)
        keys = [None if item is None else digest(item) for item in items]
        inputs = {key: item for key, item in zip(keys, items, strict=True) if key and item is not None}
        results = {key: self.cache.get(kind, key) for key in inputs}
        missing = [key for key, result in results.items() if result is None]
        batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
        computed = self.workers.map(compute, [[inputs[key] for key in batch] for batch in batches], name, network=True)
        for batch, arrays in zip(batches, computed, strict=True):
            for key, result in zip(batch, arrays, strict=True):
                self.cache.put(kind, key, result)
                results[key] = result
        return [results[key] if key else None for key in keys]


def find_model(name: str | Path, cache: Cache) -> Model:
    """A model by path or Hugging Face name. Its digest is of its weights, wherever they lie."""
    path = locate(str(name)).absolute()
    card = read_card(path) if (path / CARD).exists() else {}
    files = [file for part in [path, *sorted(path.glob("*_Dense"))] for file in weight_files(part)]
    return Model(str(name), path, digest("".join(map(cache.file_digest, files))), card)


def digest(item: Any) -> str:
    """A 128-bit hash of text or an array."""
    if isinstance(item, np.ndarray):
        return xxhash.xxh3_128_hexdigest(f"{item.dtype}{item.shape}".encode() + item.tobytes())
    return xxhash.xxh3_128_hexdigest(str(item).encode(errors="surrogatepass"))


def store_kind(name: str, settings: Any) -> str:
    """The store's name for results of one extractor under one set of settings."""
    return f"{name}-{digest(json.dumps(settings, sort_keys=True))[:16]}"


def pack_text(text: str) -> np.ndarray:
    """Text as an array, which is all that the store and an index hold."""
    return np.frombuffer(text.encode(), np.uint8)


def unpack_text(array: np.ndarray | None) -> str:
    return "" if array is None else array.tobytes().decode()
