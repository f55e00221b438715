"""Answering the modalities' requests from the store, and reading each file once for what is missing."""

import logging
import warnings
from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from coverfuse.errors import SkippedFileWarning, UnreadableFileError
from coverfuse.features.collection import Collection, Recording, Request, digest, store_kind
from coverfuse.store import Store
from coverfuse.threads import in_parallel

_MOST_OPEN_FILES = 8  # each is held decoded in memory
log = logging.getLogger(__name__)


def run_requests(collection: Collection, requests: Sequence[Request], store: Store) -> dict[int, str]:
    """Fill ``collection.extracted``. Returns, by row, why a file was skipped; each is also a warning."""
    requests = [request for request in requests if request.rows.any()]
    if not requests:
        return {}
    tracks = [{c: v for c, v in row.items() if np.any(pd.notna(v))} for row in collection.tracks.to_dict("records")]
    skipped: dict[int, str] = {}
    missing: dict[int, dict[str, tuple[Request, str, str]]] = defaultdict(dict)
    for request in requests:
        kind = store_kind(request.name, request.settings)
        results = collection.extracted.setdefault(request.name, [None] * len(collection))
        for row in np.flatnonzero(request.rows).tolist():
            source = tracks[row][request.source]
            try:
                content = store.content_digest(source)
            except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
                skipped[row] = f"{source}: {error.strerror}"
                continue
            key = digest((content, tracks[row].get(request.hint)))
            results[row] = store.get(kind, key)
            if results[row] is None:
                missing[row][request.name] = (request, kind, key)

    def extract(row: int) -> None:
        recording = Recording(tracks[row], set(missing[row]))
        for request, kind, key in missing[row].values():
            try:
                collection.extracted[request.name][row] = result = request.extract(recording)
            except UnreadableFileError as error:
                skipped[row] = str(error)
            else:
                store.put(kind, key, result)

    if missing:
        log.info("extracting %d of %d tracks", len(missing), len(collection))
        # One thread more than a network needs, so that the next file is decoded ahead.
        in_parallel(extract, sorted(missing), int(np.clip(collection.settings.jobs, 2, _MOST_OPEN_FILES)), "extracting")
    for reason in skipped.values():
        warnings.warn(f"skipped {reason}", SkippedFileWarning, stacklevel=2)
    return skipped
