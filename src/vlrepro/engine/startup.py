"""Tunes the garbage collector and the C allocator for a command or a stage, never for a library."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

AFFECTS_RESULTS = False
_USUAL = gc.get_threshold()


def before_imports() -> None:
    gc.set_threshold(200_000)


def after_imports() -> None:
    """The work gets the usual collector, or cycles would hold on to GPU memory."""
    gc.freeze()
    gc.set_threshold(*_USUAL)


@contextmanager
def importing() -> Iterator[None]:
    """For a large import in the middle of the work."""
    before = gc.get_threshold()
    before_imports()
    try:
        yield
    finally:
        gc.set_threshold(*before)


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and each step or image faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**30)
