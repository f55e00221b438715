"""What a report needs to be made again: the version, the command, its inputs' digests and the models."""

import hashlib
import importlib.metadata
import inspect
import shlex
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.identity import glance
from coverfuse.data.manifest import Manifest
from coverfuse.features.arrays import digest
from coverfuse.io.folders import files_below
from coverfuse.io.pairs import is_nested
from coverfuse.io.tables import as_path
from coverfuse.runtime import invocation

_INPUTS = ("runs", "tracks", "queries", "qrels", "candidates", "scores")


def make_record(
    function: Callable[..., Any], arguments: Mapping[str, Any], manifest: Manifest | None
) -> dict[str, str]:
    """Of a call of ``function``. A file's digest is the start of its SHA-256."""
    defaults = {name: parameter.default for name, parameter in inspect.signature(function).parameters.items()}
    shown = {name: _brief(arguments[name]) for name in defaults}
    call = ", ".join(f"{name}={text}" for name, text in shown.items() if text != _brief(defaults[name]))
    inputs = [pair for name in _INPUTS for pair in _digests(name, arguments.get(name))]
    models = manifest.models.items() if manifest else ()
    return {
        "version": f"coverfuse {importlib.metadata.version('coverfuse')}",
        "command": shlex.join(invocation.words) or f"coverfuse.{function.__name__}({call})",
        "inputs": "; ".join(f"{name} {found[:16]}" for name, found in inputs),
        "models": "; ".join(f"{role} {model.name} {model.digest[:16]}" for role, model in models) or "none",
    }


def _brief(value: Any) -> str:
    if path := as_path(value):
        return repr(str(value) if isinstance(value, str) else str(path))
    if isinstance(value, list | tuple | Mapping) and len(value) <= 20 and not is_nested(value):
        if isinstance(value, Mapping):
            return "{" + ", ".join(f"{name!r}: {_brief(part)}" for name, part in value.items()) + "}"
        return f"[{', '.join(map(_brief, value))}]"
    return repr(value) if isinstance(value, int | float | None) else f"<{type(value).__name__}>"


def _digests(name: str, value: Any) -> Iterator[tuple[str, str]]:
    if (path := as_path(value)) and path.is_file():
        with path.open("rb") as file:
            yield str(value), hashlib.file_digest(file, "sha256").hexdigest()
    elif path:  # a data set may hold terabytes, so a little of each file must do
        yield str(value), digest([(file.relative_to(path).as_posix(), glance(str(file))) for file in files_below(path)])
    elif name in ("runs", "scores") and isinstance(value, Mapping | list | tuple) and not is_nested(value):
        for own, part in value.items() if isinstance(value, Mapping) else enumerate(value, 1):
            yield from _digests(f"{name}[{own}]", part)
    elif value is not None:
        yield name, _content(value)


def _content(value: Any) -> str:
    if isinstance(value, pd.DataFrame):
        plain = value.apply(lambda column: column.map(_content) if column.dtype == object else column)
        return digest((list(value.columns), digest(pd.util.hash_pandas_object(plain, index=False).to_numpy())))
    if isinstance(value, Mapping | list | tuple):
        return digest(list(map(_content, value.items() if isinstance(value, Mapping) else value)))
    return digest(np.asarray(value) if hasattr(value, "__array__") else value)
