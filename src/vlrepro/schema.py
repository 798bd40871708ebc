"""What settings classes are made of.

Settings are plain frozen dataclasses, so the engine and the networks need no settings library.
`vlrepro.params` has pydantic check their types and the limits declared here.
"""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar


class Settings:
    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}


def limited(**limits: float) -> Any:
    """A required field with pydantic's limits: `ge`, `gt`, `le`, `lt` or `min_length`."""
    return field(metadata=limits)


class SettingError(ValueError):
    """A value that does not fit the others. `key` is relative to the class that raises it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key} {problem}")
        self.key = key
        self.problem = problem


def require(condition: object, key: str, problem: str) -> None:
    if not condition:
        raise SettingError(key, problem)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Nested mappings as one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat
