"""Keeps the garbage collector off a program's imports, which saves seconds at its start and end."""

import gc

AFFECTS_RESULTS = False

_USUAL = gc.get_threshold()


def before_imports() -> None:
    gc.set_threshold(200_000)


def after_imports() -> None:
    """The work gets the usual collector, or cycles would hold on to GPU memory."""
    gc.freeze()
    gc.set_threshold(*_USUAL)
