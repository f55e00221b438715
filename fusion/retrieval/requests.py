"""Answering the modalities' requests from the store, and reading each file once for what is missing."""

import contextlib
import functools
import itertools
import logging
import math
import warnings
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from coverfuse.data.identity import filled_cells
from coverfuse.errors import InputError, SkippedFileWarning, UnreadableFileError
from coverfuse.features.arrays import Arrays, Representation, digest
from coverfuse.features.collection import Recording, Request
from coverfuse.features.resources import Cache, Resources, store_kind
from coverfuse.features.spans import span_digest
from coverfuse.models import cores
from coverfuse.runtime.workers import Threads, progress

_LARGEST_GROUP = 8  # tracks whose windows may be decoded together
Outcomes = dict[str, Arrays | str]  # one track's, by request: the result, or why the file cannot be read
StoreKeys = dict[str, tuple[str, str]]  # one track's, by request: the kind and the key of its entry in the store
log = logging.getLogger(__name__)


class _Job(NamedTuple):
    """A track that is being extracted."""

    recording: Recording
    outcomes: dict[str, Any]  # by request: None at first, and then what ``extract`` gave or why it failed


@dataclass(frozen=True)
class Answers:
    """What the requests gave for each track."""

    results: dict[str, list[Arrays | None]]  # by request
    skipped: dict[int, str]  # by row, why a file could not be read

    def arrays(self, requests: Sequence[Request]) -> Representation:
        """Return these requests' results, as a ``Collection`` holds them."""
        arrays: Representation = {}
        for request in requests:
            results = self.results.get(request.name, [])
            for part in dict.fromkeys(part for result in results for part in result or ()):
                arrays[f"{request.name}.{part}"] = [result.get(part) if result else None for result in results]
        return arrays


def answer_requests(
    tracks: pd.DataFrame, requests: Sequence[Request], resources: Resources, quiet: bool = False
) -> Answers:
    """Take each request's results from the store, and extract and store those that it lacks."""
    requests = [request for request in requests if request.rows.any()]
    cells = filled_cells(tracks) if requests else []
    answers = Answers({request.name: [None] * len(tracks) for request in requests}, {})
    missing = _fill_from_store(answers, cells, requests, resources.cache)
    rows = sorted(missing)
    if not rows:
        return answers

    log.log(logging.DEBUG if quiet else logging.INFO, "extracting %d of %d tracks", len(rows), len(tracks))
    bar = progress(len(rows), "" if quiet else "extracting", "tracks")
    shares_done = dict.fromkeys(rows, 0.0)

    def advance(row: int, share: float) -> None:
        bar.update(share - shares_done[row])
        shares_done[row] = share

    on_cluster = not isinstance(resources.workers, Threads)
    jobs = []
    for row in rows:
        report_progress = None if on_cluster else functools.partial(advance, row)
        recording = Recording(cells[row], set(missing[row]), progress=report_progress)
        jobs.append(_Job(recording, dict.fromkeys(missing[row])))
    for row, outcomes in zip(rows, _extract_all(jobs, requests, resources), strict=True):
        advance(row, 1)
        for name, outcome in outcomes.items():
            if isinstance(outcome, str):
                answers.skipped[row] = outcome
            else:
                resources.cache.put(*missing[row][name], outcome)
                answers.results[name][row] = outcome
    bar.close()
    return answers


def _fill_from_store(
    answers: Answers, cells: list[dict[str, Any]], requests: Sequence[Request], store: Cache
) -> dict[int, StoreKeys]:
    """Put the stored results into ``answers``. Return, by row, where each of the others is to be stored."""
    missing: dict[int, StoreKeys] = defaultdict(dict)
    for request in requests:
        kind = store_kind(request.name, request.settings)
        for row in request.rows.nonzero()[0].tolist():
            track = cells[row]
            try:
                content = store.content_digest(track[request.source])
            except OSError as error:
                if str(error.filename) != str(Path(track[request.source])):  # the store is at fault, and not the track
                    raise
                answers.skipped[row] = f"{track[request.source]}: {error.strerror}"
                continue
            if request.source == "audio":
                content = span_digest(content, track)
            key = digest((content, track.get(request.hint or "")))
            stored = store.get(kind, key)
            answers.results[request.name][row] = stored
            if stored is None:
                missing[row][request.name] = (kind, key)
    return missing


def _extract_all(jobs: list[_Job], requests: Sequence[Request], resources: Resources) -> Iterator[Outcomes]:
    """Run the jobs on the workers, and yield their outcomes in order.

    They run in groups if a request works in batches. The groups shrink towards the end, so that no worker waits long.
    """
    largest = _LARGEST_GROUP if any(request.finish for request in requests) else 1
    groups = []
    start = 0
    while start < len(jobs):
        size = min(largest, math.ceil((len(jobs) - start) / (2 * resources.workers.width)))
        groups.append(jobs[start : start + size])
        start += size
    names = {name for job in jobs for name in job.outcomes}
    # Workers need no ``rows``, which would be sent with every group.
    needed = {request.name: replace(request, rows=np.zeros(0)) for request in requests if request.name in names}
    extract = functools.partial(_extract, needed)
    prepare = functools.partial(_prepare, needed)
    network = any(request.network for request in needed.values())
    return itertools.chain.from_iterable(resources.workers.map(extract, groups, "", network=network, prepare=prepare))


def _prepare(requests: dict[str, Request], group: list[_Job]) -> list[_Job]:
    """Do the work that needs no network: answer the requests that run none, and decode the audio for the others."""
    for recording, outcomes in group:
        _answer(requests, recording, outcomes, [name for name in outcomes if not requests[name].network])
        if any(requests[name].network and requests[name].source == "audio" for name in outcomes):
            with contextlib.suppress(UnreadableFileError):  # the request will report it
                _ = recording.samples
    return group


def _extract(requests: dict[str, Request], group: list[_Job]) -> list[Outcomes]:
    """Answer the requests that remain for a group of tracks, and then finish those that work in batches."""
    group_outcomes = [dict(job.outcomes) for job in group]
    with cores.busy():
        for job, outcomes in zip(group, group_outcomes, strict=True):
            _answer(requests, job.recording, outcomes, [name for name in outcomes if outcomes[name] is None])
            vars(job.recording).clear()  # frees its samples
        for name, request in requests.items():
            batch = [outcomes for outcomes in group_outcomes if not isinstance(outcomes.get(name, ""), str)]
            if request.finish and batch:
                results = request.finish([outcomes[name] for outcomes in batch])
                for outcomes, result in zip(batch, results, strict=True):
                    outcomes[name] = result
    return group_outcomes


def _answer(requests: dict[str, Request], recording: Recording, outcomes: dict[str, Any], names: list[str]) -> None:
    """Run the named requests on a recording, and put what each gives, or why it fails, into ``outcomes``."""
    for name in names:
        try:
            outcomes[name] = requests[name].extract(recording)
        except UnreadableFileError as error:
            outcomes[name] = str(error)


def report_skipped(skipped: dict[int, str], *, strict: bool = False) -> None:
    """Warn of each file that could not be read; if ``strict``, raise an error for the first."""
    for reason in skipped.values():
        if strict:
            raise InputError(reason)
        warnings.warn(f"skipped {reason}", SkippedFileWarning, stacklevel=2)
