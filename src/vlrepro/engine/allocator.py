"""Tunes the C allocator for the whole process. For stages, never for library code."""

import ctypes
import platform

AFFECTS_RESULTS = False


def keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and each step or image faults them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**30)
