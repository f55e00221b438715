"""Divides the CPU's cores among the threads that run networks. One core each is the most efficient, if all are busy."""

import contextlib
import threading
from collections.abc import Callable, Iterator

# For each busy thread, the function to call when it stops being busy, if it has given one.
_busy_threads: dict[int, Callable[[], None] | None] = {}


@contextlib.contextmanager
def busy() -> Iterator[None]:
    """Count this thread as busy, so that the others leave it its share of the cores."""
    thread = threading.get_ident()
    _busy_threads[thread] = None
    try:
        yield
    finally:
        undo = _busy_threads.pop(thread)
        if undo is not None:
            undo()


def share(cores: int, undo: Callable[[], None]) -> int | None:
    """Return how many of the cores this thread may use, or None if it is not inside ``busy``.

    ``undo`` is called when the thread leaves ``busy``.
    """
    thread = threading.get_ident()
    if thread not in _busy_threads:
        return None
    _busy_threads[thread] = undo
    return max(1, cores // len(_busy_threads))
