"""Keeps the garbage collector off a program's imports, which saves seconds at its start and end."""

import gc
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
