"""What settings classes are made of.

Settings are plain frozen dataclasses, so the engine and the networks need no settings library.
`vlrepro.config.params` has pydantic check their types and the limits declared here.
"""

import json
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar


class Settings:
    """The base of every settings dataclass. Unknown keys, NaN and infinity are refused."""

    __pydantic_config__: ClassVar[dict[str, Any]] = {"extra": "forbid", "allow_inf_nan": False}

    def optional_code(self) -> list[str]:
        """Name the code that a stage loads only for these values, so that it is fingerprinted."""
        return []


class Limits:
    """Bounds for an `Annotated` type, by pydantic's names: `ge`, `gt`, `le`, `lt`, `min_length`."""

    def __init__(self, **limits: float) -> None:
        self._limits = limits

    def __get_pydantic_core_schema__(self, kind: type, handler: Any) -> dict[str, Any]:
        return handler(kind) | self._limits


MOST_IMAGES = 100_000  # from one call
NonNegativeInt = Annotated[int, Limits(ge=0)]
Seed = Annotated[int, Limits(ge=0, lt=2**62)]
Rate = Annotated[float, Limits(ge=0, lt=1)]
Count = Annotated[int, Limits(ge=1)]
Positive = Annotated[float, Limits(gt=0)]
NonNegative = Annotated[float, Limits(ge=0)]
Share = Annotated[float, Limits(ge=0, le=1)]
Name = Annotated[str, Limits(min_length=1)]


class SettingError(ValueError):
    """A value that does not fit the others. `key` is relative to the class that raises it."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(f"{key} {problem}")
        self.key = key
        self.problem = problem


def require(condition: object, key: str, problem: str) -> None:
    """Raise a `SettingError` unless `condition` holds. `problem` follows the key in a sentence."""
    if not condition:
        raise SettingError(key, problem)


def as_text(value: Any) -> str:
    """Return a string as it is, and any other value as JSON."""
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)


def flatten(values: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Turn nested mappings into one with dotted keys."""
    flat: dict[str, Any] = {}
    for key, value in values.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def changed_keys(old: Mapping[str, Any], new: Mapping[str, Any]) -> list[str]:
    """List the keys whose values differ in two flat mappings. A missing one counts as None."""
    return [key for key in {**old, **new} if old.get(key) != new.get(key)]
