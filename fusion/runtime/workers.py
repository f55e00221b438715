"""Where work runs: on threads here, or on a Ray cluster. Both call the same functions."""

import functools
import logging
import os
import socket
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar
from urllib.parse import urlsplit
from weakref import WeakKeyDictionary

from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from coverfuse.errors import InputError, first_line
from coverfuse.features.resources import Resources
from coverfuse.runtime import invocation
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[[Any], Any]
_GPU_SHARE = 1 / 8  # for each task that runs a network; Whisper-base needs about 1 GB
_MOST_OPEN_FILES = 8  # each is held decoded in memory
_BAR = "{desc}: {percentage:3.0f}% {bar} {n:.0f} of {total_fmt} {unit}, {remaining} left"
_LOG_LINE = "{desc}: {n:.0f} of {total_fmt} {unit}, {remaining} left\n"


def resources_for(config: Config) -> Resources:
    return Resources(
        config, Store(config.store), Cluster(config.ray, config.device) if config.ray else Threads(config.jobs)
    )


class OneBlasThread:
    """A context for when the threads are ours already. The limit is the process's, so the last to leave lifts it."""

    def __init__(self) -> None:
        self.lock, self.inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.inside:
                self.limits = _libraries(len(sys.modules)).limit(limits=1, user_api="blas")
            self.inside += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.inside -= 1
            if not self.inside:
                self.limits.restore_original_limits()


ONE_BLAS_THREAD = OneBlasThread()


@functools.lru_cache(maxsize=1)
def _libraries(_modules: int) -> ThreadpoolController:
    """Looking for them is slow, and only an import can bring a new one."""
    return ThreadpoolController()


class Threads:
    """Our kernels, FFmpeg, rapidfuzz and torch all release the interpreter's lock."""

    def __init__(self, jobs: int):
        self.jobs, self.width = jobs, min(jobs, _MOST_OPEN_FILES)

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        label: str,
        *,
        network: bool = False,
        prepare: Step | None = None,
    ) -> Iterator[R]:
        pool = ThreadPoolExecutor(self.width if network else self.jobs)
        try:
            yield from _with_progress(pool.map(work, items), label, len(items))
        finally:  # an interrupt does not wait for the tasks that have begun
            pool.shutdown(wait=not isinstance(sys.exception(), KeyboardInterrupt), cancel_futures=True)


class Cluster:
    """Ray runs a task again if its worker dies. Only this process writes to the store."""

    def __init__(self, address: str, device: str):
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # it would upload the current folder
        try:
            import ray
        except ImportError as error:
            raise InputError("--ray needs Ray: install coverfuse with its `ray` extra") from error
        try:
            place = urlsplit(f"//{address.removeprefix('ray://')}")
            if place.port:  # Ray itself would try for many minutes
                socket.create_connection((place.hostname, place.port), timeout=10).close()
            if not ray.is_initialized():
                ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {first_line(error)}") from error
        self.ray, self.gpus = ray, _GPU_SHARE * (device != "cpu" and "GPU" in ray.cluster_resources())
        self.width = int(ray.cluster_resources().get("CPU", 1))
        self.sent: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # a scorer travels once

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        label: str,
        *,
        network: bool = False,
        prepare: Step | None = None,
    ) -> Iterator[R]:
        steps = [(prepare, 0.0)] if prepare and network and self.gpus else []
        return _with_progress(self._results([*steps, (work, self.gpus * network)], items), label, len(items))

    def _results(self, steps: list[tuple[Step, float]], items: Sequence[Any]) -> Iterator[Any]:
        """Each step is a function, and the GPUs that it asks for."""
        for work, _ in steps:
            if items and work not in self.sent:
                self.sent[work] = self.ray.put(work)
        task: Any = self.ray.remote(max_calls=0)(_call)  # workers live on, with their models loaded
        ahead = 4 * self.width // len(steps) ** 2  # what a first step leaves may be large
        running: deque[Any] = deque()
        for number, item in enumerate(items, 1):
            for work, gpus in steps:
                item = task.options(num_gpus=gpus).remote(self.sent[work], item)
            running.append(item)
            while len(running) > (ahead if number < len(items) else 0):
                try:
                    yield self.ray.get(running.popleft())
                except InputError as error:  # Ray wraps it, with the worker's traceback for a message
                    raise getattr(error, "cause", error) from None


def _call(work: Callable[[T], R], item: T) -> R:
    return work(item)


def progress(total: int, label: str, unit: str = "tasks") -> tqdm:
    """A bar with the time left, once the work takes a while; in a log, a line now and then. With no label, nothing."""
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    is_shown = bool(label) and (on_terminal or bool(invocation.words))
    pace = (
        {"delay": 1, "bar_format": _BAR} if on_terminal else {"delay": 20, "mininterval": 20, "bar_format": _LOG_LINE}
    )
    return tqdm(
        desc=label,
        total=total or None,
        unit=unit,
        leave=not on_terminal,
        miniters=0,
        smoothing=0,
        disable=not is_shown,
        **pace,
    )


def _with_progress(results: Iterable[R], label: str, count: int) -> Iterator[R]:
    with progress(count, label) as bar:
        for result in results:
            bar.update()
            yield result
