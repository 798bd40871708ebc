"""Counts the cores, and maps a function over them in threads, for work that releases the GIL."""

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def core_count() -> int:
    """Return the number of cores that this process may use."""
    usable = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return usable or 1


def worker_count() -> int:
    """Return this process's share of the cores, up to 16, beyond which the GIL is the limit."""
    return max(min(core_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1)), 16), 1)


def ordered_map(function: Callable[[T], R], items: Iterable[T]) -> Iterator[R]:
    """Map in threads, in order. Unlike `Executor.map`, this reads only a little ahead."""
    workers = worker_count()
    pending: deque[Future[R]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 8 * workers:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
