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
from coverfuse.features.resources import Model, Resources
from coverfuse.runtime import invocation
from coverfuse.runtime.config import Config
from coverfuse.runtime.store import Store

T = TypeVar("T")
R = TypeVar("R")
Step = Callable[[Any], Any]
_MOST_TASKS_ON_A_GPU = 8
_GPU_TASK_OVERHEAD = 500_000_000  # bytes that a process takes on a GPU before it loads any weights
_PROBE_SECONDS = 60  # to wait for a node to report its GPU, which another job may be holding
_MOST_OPEN_FILES = 8  # each is held decoded in memory
_BAR = "{desc}: {percentage:3.0f}% {bar} {n:.0f} of {total_fmt} {unit}, {remaining} left"
_LOG_LINE = "{desc}: {n:.0f} of {total_fmt} {unit}, {remaining} left\n"


def resources_for(config: Config) -> Resources:
    """Open the store and the workers that the settings ask for."""
    models_in_use: dict[str, Model] = {}
    workers = Cluster(config.ray, config.device, models_in_use) if config.ray else Threads(config.jobs)
    return Resources(config, Store(config.store), workers, models_in_use)


class OneBlasThread:
    """A context that limits BLAS to one thread, for work that already runs on every core.

    The limit applies to the whole process, so the last thread to leave the context lifts it.
    """

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.entries = 0

    def __enter__(self) -> None:
        with self.lock:
            if not self.entries:
                self.limits = _thread_pools(len(sys.modules)).limit(limits=1, user_api="blas")
            self.entries += 1

    def __exit__(self, *_: object) -> None:
        with self.lock:
            self.entries -= 1
            if not self.entries:
                self.limits.restore_original_limits()


ONE_BLAS_THREAD = OneBlasThread()


@functools.lru_cache(maxsize=1)
def _thread_pools(_module_count: int) -> ThreadpoolController:
    """Find the loaded libraries that have thread pools. That is slow, so it is repeated only after an import."""
    return ThreadpoolController()


class Threads:
    """Runs work on threads. Our kernels, FFmpeg, rapidfuzz and torch all release the interpreter's lock."""

    def __init__(self, jobs: int):
        self.jobs = jobs
        self.width = min(jobs, _MOST_OPEN_FILES)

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
    """Runs work on a Ray cluster, which runs a task again if its worker dies. Only this process writes to the store.

    ``models_in_use`` grows as the pipeline finds its models. Their size decides how many tasks share a GPU.
    """

    def __init__(self, address: str, device: str, models_in_use: dict[str, Model]):
        os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")  # it would upload the current folder
        try:
            import ray
        except ImportError as error:
            raise InputError("--ray needs Ray: install coverfuse with its `ray` extra") from error
        try:
            endpoint = urlsplit(f"//{address.removeprefix('ray://')}")
            if endpoint.port:  # Ray itself would try for many minutes
                socket.create_connection((endpoint.hostname, endpoint.port), timeout=10).close()
            if not ray.is_initialized():
                ray.init(address, logging_level=logging.WARNING, log_to_driver=False)
        except (OSError, ValueError) as error:
            raise InputError(f"no Ray cluster answers at {address}: {first_line(error)}") from error
        self.ray = ray
        self.models_in_use = models_in_use
        self.uses_gpus = device != "cpu" and "GPU" in ray.cluster_resources()
        self.width = int(ray.cluster_resources().get("CPU", 1))
        self.sent: WeakKeyDictionary[Any, Any] = WeakKeyDictionary()  # Ray's reference to each function, sent only once

    def map(
        self,
        work: Callable[[T], R],
        items: Sequence[T],
        label: str,
        *,
        network: bool = False,
        prepare: Step | None = None,
    ) -> Iterator[R]:
        steps: list[tuple[Step, float]] = [(work, 0.0)]
        if network and self.uses_gpus and items:
            steps = [(work, self._gpu_share())]
            if prepare:
                steps.insert(0, (prepare, 0.0))
        return _with_progress(self._results(steps, items), label, len(items))

    def _gpu_share(self) -> float:
        """Return the part of a GPU that a task asks for. A worker keeps every model that it has run loaded."""
        models = set(self.models_in_use.copy().values())  # another thread may be adding one
        return 1 / tasks_on_a_gpu(self._smallest_gpu, sum(model.weight_bytes() for model in models))

    @functools.cached_property
    def _smallest_gpu(self) -> int | None:
        """The memory of the cluster's smallest GPU, in bytes, or None if no node reports one."""
        nodes = [node for node in self.ray.nodes() if node["Alive"] and node["Resources"].get("GPU")]
        probe: Any = self.ray.remote(num_cpus=0, num_gpus=0.001, max_calls=0)(_gpu_memory)
        replies = [probe.options(resources={f"node:{node['NodeManagerAddress']}": 0.001}).remote() for node in nodes]
        ready, _ = self.ray.wait(replies, num_returns=len(replies), timeout=_PROBE_SECONDS)
        return min(filter(None, self.ray.get(ready)), default=None)

    def _results(self, steps: list[tuple[Step, float]], items: Sequence[Any]) -> Iterator[Any]:
        """Pass each item through the steps, and yield the results in order. A step is a function and its GPU share."""
        for work, _ in steps:
            if items and work not in self.sent:
                self.sent[work] = self.ray.put(work)
        task: Any = self.ray.remote(max_calls=0)(_call)  # workers live on, with their models loaded
        # Fewer items are in flight if there are two steps, as the first may leave decoded audio in memory.
        most_in_flight = 4 * self.width if len(steps) == 1 else self.width
        in_flight: deque[Any] = deque()
        for item in items:
            for work, gpus in steps:
                item = task.options(num_gpus=gpus).remote(self.sent[work], item)
            in_flight.append(item)
            if len(in_flight) > most_in_flight:
                yield self._get(in_flight.popleft())
        while in_flight:
            yield self._get(in_flight.popleft())

    def _get(self, reference: Any) -> Any:
        try:
            return self.ray.get(reference)
        except InputError as error:  # Ray wraps it, with the worker's traceback for a message
            raise getattr(error, "cause", error) from None


def tasks_on_a_gpu(gpu_bytes: int | None, weight_bytes: int) -> int:
    """Return how many processes with these weights fit in half of a GPU. The other half is for their batches."""
    if gpu_bytes is None:
        return _MOST_TASKS_ON_A_GPU
    fitting = gpu_bytes // 2 // (weight_bytes + _GPU_TASK_OVERHEAD)
    return max(1, min(fitting, _MOST_TASKS_ON_A_GPU))


def _gpu_memory() -> int | None:
    from coverfuse.models.devices import device_memory, pick_device

    return device_memory(pick_device())


def _call(work: Callable[[T], R], item: T) -> R:
    return work(item)


def progress(total: int, label: str, unit: str = "tasks") -> tqdm:
    """Return a progress bar, which appears once the work takes a while.

    Off a terminal, the command line prints a line now and then, and Python prints nothing. With no label it is hidden.
    """
    on_terminal = sys.stderr is not None and sys.stderr.isatty()
    is_shown = bool(label) and (on_terminal or bool(invocation.command_line))
    if on_terminal:
        style = {"delay": 1, "bar_format": _BAR}
    else:
        style = {"delay": 20, "mininterval": 20, "bar_format": _LOG_LINE}
    return tqdm(
        desc=label,
        total=total or None,
        unit=unit,
        leave=not on_terminal,
        miniters=0,
        smoothing=0,
        disable=not is_shown,
        **style,
    )


def _with_progress(results: Iterable[R], label: str, count: int) -> Iterator[R]:
    with progress(count, label) as bar:
        for result in results:
            bar.update()
            yield result
