"""Marks for code that fingerprints leave out."""

from typing import TypeVar

AFFECTS_RESULTS = False
Definition = TypeVar("Definition")


def does_not_affect_results(definition: Definition) -> Definition:
    """Mark a top-level function or class, such as a preview, whose edits rerun no stage.

    What only it uses is left out too. `AFFECTS_RESULTS = False` does the same for a whole module.
    """
    return definition
