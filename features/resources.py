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
# Held while a network runs that uses every core, or that threads cannot share. Take it before ``devices.exclusive``.
NETWORK = threading.Lock()
BUNDLED_PREFIX = "bundled:"
_BATCH = 256  # texts or chroma arrays


class Settings(Protocol):
    """The part of ``Config`` that modalities may read."""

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
    """The part of the store that modalities may use."""

    def get(self, kind: str, key: str) -> Arrays | None: ...
    def put(self, kind: str, key: str, arrays: Arrays) -> None: ...
    def file_digest(self, path: str | Path) -> str: ...
    def content_digest(self, source: Any) -> str: ...
    def __hash__(self) -> int: ...


class Workers(Protocol):
    """Threads here, or a cluster. ``work`` must be picklable; it may use a GPU if it runs a ``network``.

    ``prepare`` does a part of the work that needs no GPU. It is called only where that frees one.
    """

    width: int  # how many recordings they work on at once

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
    weights_digest: str  # of its weights alone
    card: dict[str, Any] = field(compare=False)  # empty unless coverfuse trained it

    def local_path(self) -> Path:
        """Return where the model's files are on this machine. A node of a cluster downloads them if it has none."""
        return self.path if self.path.exists() else _locate(self.name)

    def weight_bytes(self) -> int:
        """Return the size of the files that hold the model's weights."""
        return sum(file.stat().st_size for file in weight_files(self.path))


@dataclass(frozen=True)
class Resources:
    """The settings, store, workers and models of one pipeline. Threads may share it."""

    settings: Settings
    cache: Cache
    workers: Workers
    models_in_use: dict[str, Model] = field(default_factory=dict, repr=False)  # filled by ``find_model``

    def find_model(self, name: str | Path) -> Model:
        """Find a model as the function ``find_model`` does, but only once for each name."""
        if str(name) not in self.models_in_use:
            self.models_in_use[str(name)] = find_model(name, self.cache)
        return self.models_in_use[str(name)]

    def cached(
        self,
        name: str,
        settings: Any,
        items: Sequence[T | None],
        compute: Callable[[list[T]], list[Arrays]],
        *,
        network: bool = True,
    ) -> list[Arrays | None]:
        """Return the result of ``compute`` for each item, a text or an array. An item that is None gets None.

        Results are kept in the store under ``name`` and ``settings``. The workers compute those that it lacks.
        """
        kind = store_kind(name, settings)
        keys = [None if item is None else digest(item) for item in items]
        items_by_key = {key: item for key, item in zip(keys, items, strict=True) if key and item is not None}
        results = {key: self.cache.get(kind, key) for key in items_by_key}
        missing = [key for key, result in results.items() if result is None]
        key_batches = [missing[start : start + _BATCH] for start in range(0, len(missing), _BATCH)]
        item_batches = [[items_by_key[key] for key in batch] for batch in key_batches]
        result_batches = self.workers.map(compute, item_batches, name, network=network)
        for key_batch, result_batch in zip(key_batches, result_batches, strict=True):
            for key, result in zip(key_batch, result_batch, strict=True):
                self.cache.put(kind, key, result)
                results[key] = result
        return [results[key] if key else None for key in keys]


def find_model(name: str | Path, cache: Cache) -> Model:
    """Find a model by its path, by its Hugging Face name, or by ``bundled:`` and the name of a bundled one."""

    def digest_of(files: list[Path]) -> str:
        return digest("".join(map(cache.file_digest, files)))

    path = _locate(str(name)).absolute()
    card = read_card(path) if (path / CARD).exists() else {}
    modules = [path, *sorted(path.glob("*_Dense"))]  # a sentence model may keep dense layers in subfolders
    loaded_weights = [file for module in modules for file in weight_files(module)]
    # With variants that are never loaded, such as a float32 copy. Stores and saved models depend on this digest.
    all_weights = [
        file for module in modules for file in sorted(module.glob("model*.safetensors")) or weight_files(module)
    ]
    return Model(
        name=portable_name(name),
        path=path,
        digest=digest_of(loaded_weights + settings_files(path)),
        weights_digest=digest_of(all_weights),
        card=card,
    )


def _locate(name: str) -> Path:
    if name.startswith(BUNDLED_PREFIX):
        return BUNDLED / name.removeprefix(BUNDLED_PREFIX)
    return locate(name)


def store_kind(name: str, settings: Any) -> str:
    """Return the store's name for the results of one extractor under one set of settings."""
    settings_digest = digest(json.dumps(settings, sort_keys=True))
    return f"{name}-{settings_digest[:16]}"
