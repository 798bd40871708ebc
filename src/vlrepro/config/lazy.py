"""Finds code by its name, at the moment that it is needed."""

from importlib import import_module
from typing import Any

AFFECTS_RESULTS = False


def resolve(reference: str) -> Any:
    """Import and return the object with a dotted name such as `custom.losses.smoothness`."""
    module, _, name = reference.rpartition(".")
    return getattr(import_module(module), name)
