"""The record of how a report was made: the version, the command, the digests of its inputs, and the models."""

import hashlib
import importlib.metadata
import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.identity import glance
from coverfuse.data.manifest import Manifest
from coverfuse.errors import printable
from coverfuse.features.arrays import digest
from coverfuse.io.folders import files_below
from coverfuse.io.pairs import is_nested
from coverfuse.io.tables import as_path
from coverfuse.runtime import invocation

_INPUT_ARGUMENTS = ("runs", "tracks", "queries", "qrels", "candidates", "scores")  # those that hold data
_MULTIPLE_INPUT_ARGUMENTS = ("runs", "scores")  # those that may hold a list or a dict of inputs
_DIGEST_LENGTH = 16  # hexadecimal digits that are shown
_MAX_ITEMS_SHOWN = 20  # a longer list or dict is shown by its type alone


def make_record(
    function: Callable[..., Any], arguments: Mapping[str, Any], manifest: Manifest | None
) -> dict[str, str]:
    """Describe a call of ``function``, so that its report can be made again.

    Each value is one line of text, without control characters. A file's digest is the start of its SHA-256.
    """
    inputs = []
    for argument in _INPUT_ARGUMENTS:
        for name, input_digest in _input_digests(argument, arguments.get(argument)):
            inputs.append(f"{name} {input_digest[:_DIGEST_LENGTH]}")
    models = []
    if manifest:
        models = [f"{role} {model.name} {model.digest[:_DIGEST_LENGTH]}" for role, model in manifest.models.items()]
    record = {
        "version": f"coverfuse {importlib.metadata.version('coverfuse')}",
        "command": shlex.join(invocation.command_line) or _python_call(function, arguments),
        "inputs": "; ".join(inputs),
        "models": "; ".join(models) or "none",
    }
    return {name: printable(text) for name, text in record.items()}


def _python_call(function: Callable[..., Any], arguments: Mapping[str, Any]) -> str:
    """Write a call as Python, with the arguments that differ from their defaults."""
    changed = []
    for name, parameter in inspect.signature(function).parameters.items():
        text = _brief_repr(arguments[name])
        if text != _brief_repr(parameter.default):
            changed.append(f"{name}={text}")
    return f"coverfuse.{function.__name__}({', '.join(changed)})"


def _brief_repr(value: Any) -> str:
    """Write text, a path, a number or a short collection as Python, and anything else as its type in brackets."""
    path = as_path(value)
    if path:
        return repr(str(value) if isinstance(value, str) else str(path))
    if _is_collection(value) and len(value) <= _MAX_ITEMS_SHOWN:
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{key!r}: {_brief_repr(item)}" for key, item in value.items()) + "}"
        return "[" + ", ".join(map(_brief_repr, value)) + "]"
    if isinstance(value, int | float | None):
        return repr(value)
    return f"<{type(value).__name__}>"


def _is_collection(value: Any) -> bool:
    """Return whether a value is a list or dict of separate items, and not one run given as a nested dict."""
    return isinstance(value, list | tuple | Mapping) and not is_nested(value)


def _input_digests(name: str, value: Any) -> Iterator[tuple[str, str]]:
    """Yield the name and the digest of each input in an argument. A file or a folder is named by its path."""
    path = as_path(value)
    if path:
        yield str(value), _path_digest(path)
    elif name in _MULTIPLE_INPUT_ARGUMENTS and _is_collection(value):
        items = value.items() if isinstance(value, Mapping) else enumerate(value, 1)
        for key, item in items:
            yield from _input_digests(f"{name}[{key}]", item)
    elif value is not None:
        yield name, _content_digest(value)


def _path_digest(path: Path) -> str:
    """Digest a whole file, or a little of each file of a folder, since a data set may hold terabytes."""
    if path.is_file():
        with path.open("rb") as stream:
            return hashlib.file_digest(stream, "sha256").hexdigest()
    return digest([(file.relative_to(path).as_posix(), glance(str(file))) for file in files_below(path)])


def _content_digest(value: Any) -> str:
    """Digest data that is in memory: a table, a collection, an array or a plain value."""
    if isinstance(value, pd.DataFrame):
        # pandas cannot hash a cell that holds an array, so such cells are digested first.
        hashable = value.apply(lambda column: column.map(_content_digest) if column.dtype == object else column)
        row_hashes = pd.util.hash_pandas_object(hashable, index=False).to_numpy()
        return digest((list(value.columns), digest(row_hashes)))
    if isinstance(value, Mapping):
        return digest([_content_digest(item) for item in value.items()])
    if isinstance(value, list | tuple):
        return digest([_content_digest(item) for item in value])
    return digest(np.asarray(value) if hasattr(value, "__array__") else value)
