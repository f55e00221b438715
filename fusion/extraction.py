"""Answering the modalities' requests from the store, and reading each file once for what is missing."""

import functools
import logging
import warnings
from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

import pandas as pd

from coverfuse.errors import SkippedFileWarning, UnreadableFileError
from coverfuse.features.collection import Arrays, Collection, Recording, Request, digest, store_kind
from coverfuse.store import Store

log = logging.getLogger(__name__)


def run_requests(collection: Collection, requests: Sequence[Request], store: Store) -> dict[int, str]:
    """Fill ``collection.extracted``. Returns, by row, why a file was skipped; each is also a warning."""
    requests = [request for request in requests if request.rows.any()]
    if not requests:
        return {}
    tracks, skipped = filled_cells(collection.tracks), {}
    missing: dict[int, dict[str, tuple[str, str]]] = defaultdict(dict)  # where each result is to be stored
    for request in requests:
        kind = store_kind(request.name, request.settings)
        results = collection.extracted.setdefault(request.name, [None] * len(collection))
        for row in request.rows.nonzero()[0].tolist():
            source = tracks[row][request.source]
            try:
                content = store.content_digest(source)
            except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
                skipped[row] = f"{source}: {error.strerror}"
                continue
            key = digest((content, tracks[row].get(request.hint or "")))
            results[row] = store.get(kind, key)
            if results[row] is None:
                missing[row][request.name] = (kind, key)

    if rows := sorted(missing):
        log.info("extracting %d of %d tracks", len(rows), len(collection))
        work = functools.partial(_extract, {request.name: request.extract for request in requests})
        wanted = [(tracks[row], list(missing[row])) for row in rows]
        for row, found in zip(rows, collection.workers.map(work, wanted, "extracting", network=True), strict=True):
            for name, result in found.items():
                if isinstance(result, str):
                    skipped[row] = result
                else:
                    store.put(*missing[row][name], result)
                    collection.extracted[name][row] = result
    for reason in skipped.values():
        warnings.warn(f"skipped {reason}", SkippedFileWarning, stacklevel=2)
    return skipped


def filled_cells(tracks: pd.DataFrame) -> list[dict[str, Any]]:
    """Each row's cells by column, less the empty ones."""
    rows = zip(tracks.to_numpy(object), tracks.notna().to_numpy(), strict=True)
    names = tracks.columns.to_numpy(object)
    return [dict(zip(names[filled], cells[filled], strict=True)) for cells, filled in rows]


def _extract(
    extractors: dict[str, Callable[[Recording], Arrays]], wanted: tuple[dict[str, Any], list[str]]
) -> dict[str, Arrays | str]:
    """For one track, each named request's result, or why its file cannot be read."""
    track, names = wanted
    recording = Recording(track, set(names))
    found: dict[str, Arrays | str] = {}
    for name in names:
        try:
            found[name] = extractors[name](recording)
        except UnreadableFileError as error:
            found[name] = str(error)
    return found
