"""Answering the modalities' requests from the store, and reading each file once for what is missing."""

import contextlib
import functools
import itertools
import logging
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from coverfuse.data.identity import filled_cells
from coverfuse.errors import InputError, SkippedFileWarning, UnreadableFileError
from coverfuse.features.arrays import Arrays, Representation, digest
from coverfuse.features.collection import Recording, Request
from coverfuse.features.resources import Resources, store_kind
from coverfuse.models import cores
from coverfuse.runtime.workers import Threads, progress

_GROUP = 8  # tracks whose windows may be decoded together
Begun = tuple[Recording, dict[str, Any]]  # and by request, what it has given so far, or None
Found = dict[str, Arrays | str]
log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Answers:
    results: dict[str, list[Arrays | None]]  # by request
    skipped: dict[int, str]  # by row, why a file could not be read

    def arrays(self, requests: Sequence[Request]) -> Representation:
        """These requests' results, as a ``Collection`` holds them."""
        arrays: Representation = {}
        for request in requests:
            results = self.results.get(request.name, [])
            for part in dict.fromkeys(part for result in results for part in result or ()):
                arrays[f"{request.name}.{part}"] = [result.get(part) if result else None for result in results]
        return arrays


def answer_requests(
    tracks: pd.DataFrame, requests: Sequence[Request], resources: Resources, quiet: bool = False
) -> Answers:
    requests = [request for request in requests if request.rows.any()]
    cells, store = filled_cells(tracks) if requests else [], resources.cache
    answers = Answers({request.name: [None] * len(tracks) for request in requests}, {})
    missing: dict[int, dict[str, tuple[str, str]]] = defaultdict(dict)  # where each result is to be stored
    for request in requests:
        kind = store_kind(request.name, request.settings)
        for row in request.rows.nonzero()[0].tolist():
            source = cells[row][request.source]
            try:
                key = digest((store.content_digest(source), cells[row].get(request.hint or "")))
            except (FileNotFoundError, PermissionError, IsADirectoryError, NotADirectoryError) as error:
                answers.skipped[row] = f"{source}: {error.strerror}"
                continue
            answers.results[request.name][row] = stored = store.get(kind, key)
            if stored is None:
                missing[row][request.name] = (kind, key)

    if rows := sorted(missing):
        log.log(logging.DEBUG if quiet else logging.INFO, "extracting %d of %d tracks", len(rows), len(tracks))
        bar, done = progress(len(rows), "" if quiet else "extracting", "tracks"), dict.fromkeys(rows, 0.0)

        def advance(row: int, share: float) -> None:
            bar.update(share - done[row])
            done[row] = share

        on_cluster = not isinstance(resources.workers, Threads)
        wanted = [
            (
                Recording(
                    cells[row], set(missing[row]), progress=None if on_cluster else functools.partial(advance, row)
                ),
                dict.fromkeys(missing[row]),
            )
            for row in rows
        ]
        for row, found in zip(rows, _extract_all(wanted, requests, resources), strict=True):
            advance(row, 1)
            for name, result in found.items():
                if isinstance(result, str):
                    answers.skipped[row] = result
                else:
                    store.put(*missing[row][name], result)
                    answers.results[name][row] = result
        bar.close()
    return answers


def _extract_all(wanted: list[Begun], requests: Sequence[Request], resources: Resources) -> Iterator[Found]:
    """In groups, if a request works in batches. The groups shrink towards the end, so that no worker waits long."""
    largest = _GROUP if any(request.finish for request in requests) else 1
    groups, start = [], 0
    while start < len(wanted):
        size = min(largest, -(-(len(wanted) - start) // (2 * resources.workers.width)))
        groups.append(wanted[start : start + size])
        start += size
    asked = {name for _, names in wanted for name in names}
    sent = {request.name: replace(request, rows=np.zeros(0)) for request in requests if request.name in asked}
    work, prepare = functools.partial(_extract, sent), functools.partial(_prepare, sent)
    network = any(request.network for request in sent.values())
    return itertools.chain.from_iterable(resources.workers.map(work, groups, "", network=network, prepare=prepare))


def _prepare(requests: dict[str, Request], group: list[Begun]) -> list[Begun]:
    """With the audio decoded, and the requests answered that run no network."""
    for recording, found in group:
        _answer(requests, recording, found, [name for name in found if not requests[name].network])
        if any(requests[name].network and requests[name].source == "audio" for name in found):
            with contextlib.suppress(UnreadableFileError):  # the request will say so
                _ = recording.samples
    return group


def _extract(requests: dict[str, Request], group: list[Begun]) -> list[Found]:
    """For each track, each named request's result, or why its file cannot be read."""
    results = [dict(found) for _, found in group]
    with cores.busy():
        for (recording, _), found in zip(group, results, strict=True):
            _answer(requests, recording, found, [name for name in found if found[name] is None])
            vars(recording).clear()  # its samples
        for name, request in requests.items():
            begun = [found for found in results if not isinstance(found.get(name, ""), str)]
            if request.finish and begun:
                for found, result in zip(begun, request.finish([found[name] for found in begun]), strict=True):
                    found[name] = result
    return results


def _answer(requests: dict[str, Request], recording: Recording, found: dict[str, Any], names: list[str]) -> None:
    for name in names:
        try:
            found[name] = requests[name].extract(recording)
        except UnreadableFileError as error:
            found[name] = str(error)


def report_skipped(skipped: dict[int, str], *, strict: bool = False) -> None:
    for reason in skipped.values():
        if strict:
            raise InputError(reason)
        warnings.warn(f"skipped {reason}", SkippedFileWarning, stacklevel=2)
