"""Tunes the garbage collector and the C allocator for a command or a stage, never for a library."""

import ctypes
import gc
import platform
from collections.abc import Iterator
from contextlib import contextmanager

AFFECTS_RESULTS = False
_USUAL_THRESHOLDS = gc.get_threshold()


def before_imports() -> None:
    """Make garbage collections rare, since imports create many objects and free few."""
    gc.set_threshold(200_000)


def after_imports() -> None:
    """Restore the usual collector, without which cycles would hold on to GPU memory."""
    gc.freeze()
    gc.set_threshold(*_USUAL_THRESHOLDS)


@contextmanager
def importing() -> Iterator[None]:
    """Make garbage collections rare during a large import in the middle of the work."""
    before = gc.get_threshold()
    before_imports()
    try:
        yield
    finally:
        gc.set_threshold(*before)


def keep_freed_memory() -> None:
    """Stop glibc from returning large blocks, which each step or image would fault in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**30)
