"""Work on several threads. Our kernels, FFmpeg, rapidfuzz and torch all release the interpreter's lock."""

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from tqdm import tqdm

T = TypeVar("T")
R = TypeVar("R")


def in_parallel(work: Callable[[T], R], items: Sequence[T], jobs: int, label: str) -> list[R]:
    """``work`` of every item, in order, with a progress bar on a terminal once it takes a while."""
    pool = ThreadPoolExecutor(jobs)
    try:
        return list(tqdm(pool.map(work, items), label, len(items), leave=False, disable=None, delay=1))
    finally:
        pool.shutdown(cancel_futures=True)
