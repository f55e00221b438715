"""Sharing the cores among the threads that run networks. One core each is the most efficient, if all are busy."""

import contextlib
import threading
from collections.abc import Callable, Iterator

_busy: dict[int, Callable[[], None] | None] = {}  # by thread: what it must do when it leaves


@contextlib.contextmanager
def busy() -> Iterator[None]:
    """Count this thread as at work, so that the others leave it its share."""
    _busy[thread := threading.get_ident()] = None
    try:
        yield
    finally:
        if undo := _busy.pop(thread):
            undo()


def share(cores: int, undo: Callable[[], None]) -> int | None:
    """This thread's share of the cores, or None if it is not counted."""
    if (thread := threading.get_ident()) not in _busy:
        return None
    _busy[thread] = undo
    return max(1, cores // len(_busy))
