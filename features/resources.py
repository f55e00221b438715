"""What a modality may use besides its tracks: the user's settings, models, the store and the workers."""

import json
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Protocol, TypeVar

from coverfuse.features.arrays import Arrays, digest
from coverfuse.models.folders import CARD, read_card
from coverfuse.models.hub import BUNDLED, locate, portable_name, settings_files, weight_files

T = TypeVar("T")
R = TypeVar("R")
NETWORK = threading.Lock()  # held while a network runs that uses every core, or is not safe in threads
BUNDLED_PREFIX = "bundled:"
_BATCH = 256  # texts or chroma arrays


class Settings(Protocol):
    """The ``Config``, as far as modalities know it."""

    @property
    def device(self) -> str: ...
    @property
    def jobs(self) -> int: ...
    @property
    def whisper(self) -> str | None: ...
    @property
    def recogniser(self) -> str | None: ...
    @property
    def models(self) -> Mapping[str, Path]: ...


class Cache(Protocol):
    """The store, as far as modalities know it."""

    def get(self, kind: str, key: str) -> Arrays | None: ...
    def put(self, kind: str, key: str, arrays: Arrays) -> None: ...
    def file_digest(self, path: str | Path) -> str: ...
    def content_digest(self, source: Any) -> str: ...
    def __hash__(self) -> int: ...


class Workers(Protocol):
    """Threads here, or a cluster. ``work`` must be picklable; it may use a GPU if it runs a ``network``.

    ``prepare`` does a part of the work that needs no GPU. It is called only where that frees one.
    """

    width: int  # how many recordings they hear at once

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        label: str,
        *,
        network: bool = False,
        prepare: Callable[[T], T] | None = None,
    ) -> Iterator[R]: ...


@dataclass(frozen=True)
class Model:
    """A model's files. Its digests are the same wherever they lie."""

    name: str
    path: Path
    digest: str  # of its weights, configuration and tokenizer
    weights_digest: str  # what format 1 knew it by
    card: dict[str, Any] = field(compare=False)  # empty unless coverfuse trained it

    def local_path(self) -> Path:
        """The model's files on this machine: a cluster's node downloads its own copy."""
        return self.path if self.path.exists() else _locate(self.name)


@dataclass(frozen=True)
class Resources:
    """Lives as long as its pipeline, and may be shared by threads."""

    settings: Settings
    cache: Cache
    workers: Workers
    _found: dict[str, Model] = field(default_factory=dict, repr=False)

    def find_model(self, name: str | Path) -> Model:
        """``find_model``, once for each name."""
        if str(name) not in self._found:
            self._found[str(name)] = find_model(name, self.cache)
        return self._found[str(name)]

    def cached(
        self,
        name: str,
        settings: Any,
        items: Sequence[T | None],
        compute: Callable[[list[T]], list[Arrays]],
        *,
        network: bool = True,
    ) -> list[Arrays | None]:
        """``compute`` of each item (text or an array), from the store where it is there. None stays None."""
        kind = store_kind(name, settings)
        keys = [None if item is None else digest(item) for item in items]
        inputs = {key: item for key, item in zip(keys, items, strict=True) if key and item is not None}
        results = {key: self.cache.get(kind, key) for key in inputs}
        missing = [key for key, result in results.items() if result is None]
        batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
        computed = self.workers.map(
            compute, [[inputs[key] for key in batch] for batch in batches], name, network=network
        )
        for batch, arrays in zip(batches, computed, strict=True):
            for key, result in zip(batch, arrays, strict=True):
                self.cache.put(kind, key, result)
                results[key] = result
        return [results[key] if key else None for key in keys]


def find_model(name: str | Path, cache: Cache) -> Model:
    """A model by its path, its Hugging Face name, or ``bundled:`` and the name of one of ours."""

    def digest_of(files: list[Path]) -> str:
        return digest("".join(map(cache.file_digest, files)))

    path = _locate(str(name)).absolute()
    card = read_card(path) if (path / CARD).exists() else {}
    parts = [path, *sorted(path.glob("*_Dense"))]
    used = [file for part in parts for file in weight_files(part)]
    every = [file for part in parts for file in sorted(part.glob("model*.safetensors")) or weight_files(part)]
    return Model(portable_name(name), path, digest_of(used + settings_files(path)), digest_of(every), card)


def _locate(name: str) -> Path:
    return BUNDLED / name.removeprefix(BUNDLED_PREFIX) if name.startswith(BUNDLED_PREFIX) else locate(name)


def store_kind(name: str, settings: Any) -> str:
    """The store's name for results of one extractor under one set of settings."""
    return f"{name}-{digest(json.dumps(settings, sort_keys=True))[:16]}"
