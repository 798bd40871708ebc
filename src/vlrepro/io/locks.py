"""Locks between processes. The system frees one when its holder dies, so none is ever stale."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from vlrepro.errors import say

AFFECTS_RESULTS = False


@contextmanager
def file_lock(path: Path, work: str) -> Iterator[None]:
    """Hold the lock at `path`, and wait for it if need be, as parallel experiments share `work/`.

    `work` tells a waiting user what the holder is doing, such as "sweeping".
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(path)
    try:
        held = lock.acquire(timeout=1)
    except Timeout:
        say(f"Waiting for another process that is {work} in {path.parent}.")
        held = lock.acquire()
    with held:
        yield


def is_held(path: Path) -> bool:
    """Say whether a process holds the lock at `path`."""
    if not path.exists():
        return False
    try:
        with FileLock(path, blocking=False):
            return False
    except Timeout:
        return True
