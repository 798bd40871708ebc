"""Reads settings, and explains a bad one by its file, line and key."""

import json
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from itertools import chain, islice
from pathlib import Path
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError
from ruamel.yaml import YAML, YAMLError
from ruamel.yaml.composer import MaxDepthExceededError

from vlrepro.config.extensions import NAME_A_FUNCTION, Extension, sections
from vlrepro.config.schema import SettingError
from vlrepro.config.signatures import check
from vlrepro.errors import UserError, first_line, suggest
from vlrepro.io.textfiles import read_text

AFFECTS_RESULTS = False  # a fingerprint holds the values as they were read
T = TypeVar("T")
_UNKNOWN_KEY = "unexpected_keyword_argument"  # pydantic's type for that error
_MAX_DEPTH = 50
_MAX_VALUES = 1_000_000  # at each depth


def _load(yaml: YAML, text: str) -> Any:
    """Parse YAML, and refuse what is too deep or too large, as aliases can make a short text."""
    yaml.max_depth = _MAX_DEPTH
    content = yaml.load(text)
    level = [content]
    for _ in range(_MAX_DEPTH + 1):
        inside = (
            v.values() if isinstance(v, dict) else v for v in level if isinstance(v, dict | list)
        )
        level = list(islice(chain.from_iterable(inside), _MAX_VALUES + 1))
        if not level:
            return content
        if len(level) > _MAX_VALUES:
            break
    raise MaxDepthExceededError


@lru_cache(maxsize=8)  # a stage reads params.yaml, dvc.yaml and dvc.lock several times
def _parsed(text: str) -> Any:
    return _load(YAML(typ="safe", pure=True), text)


def plain_yaml(text: str) -> Any:
    """Parse YAML into plain values, which the caller may change."""
    return deepcopy(_parsed(text))


def _place(origin: str, error: YAMLError) -> str:
    mark = getattr(error, "problem_mark", None)
    return f"{origin}, line {mark.line + 1}" if mark else origin


def _too_large(origin: str, error: YAMLError) -> UserError:
    return UserError(
        f"{_place(origin, error)}: values may be nested at most {_MAX_DEPTH} deep, with "
        f"{_MAX_VALUES:,} at each depth. Remove or flatten the one that is larger."
    )


def parse_yaml(text: str, origin: str) -> Any:
    """Parse a user's YAML, keeping its comments and line numbers. `origin` names it in errors.

    It is YAML 1.2, as DVC reads it: `1e-3` is a number and `no` is text.
    """
    try:
        return _load(YAML(), text)
    except MaxDepthExceededError as error:
        raise _too_large(origin, error) from None
    except YAMLError as error:
        place = _place(origin, error)
        problem = getattr(error, "problem", None) or first_line(error)
        raise UserError(
            f"{place}: {problem}. Use only plain spaces, not tabs, give each key once, "
            "and put quotes around text that holds a colon."
        ) from None


def read_yaml(path: Path) -> Any:
    """Read a mapping that a tool wrote, such as `dvc.lock`, as plain values."""
    try:
        content = plain_yaml(read_text(path))
    except MaxDepthExceededError as error:
        raise _too_large(str(path), error) from None
    except YAMLError as error:
        raise UserError(f"{path} is damaged ({first_line(error)}). Restore it from git.") from None
    if not isinstance(content, dict):
        raise UserError(f"{path} holds no keys and values. Restore it from git.")
    return content


def read_params(kind: type[T], path: Path = Path("params.yaml")) -> T:
    """Read and check a params file, and return it as the dataclass `kind`."""
    if not path.is_file():
        raise UserError(f"{path} is missing. `vlrepro preset default` writes a new one.")
    return validate_params(kind, parse_yaml(read_text(path), str(path)), str(path))


def validate_params(kind: type[T], values: Any, origin: str, *, lines: bool = True) -> T:
    """Do as `validate` does, and also import and check the user's functions that params name."""
    params = validate(kind, values, origin, lines=lines)
    for keys, section in sections(params):
        try:
            if isinstance(section, Extension):
                check(section)
        except SettingError as error:
            wrong = [*keys, *error.key.split(".")]
            raise _refusal(values, wrong, error.problem, origin, lines) from None
    return params


def validate(kind: type[T], values: Any, origin: str, *, lines: bool = True) -> T:
    """Build the dataclass `kind` from nested values, or explain the first one that is wrong.

    The message starts with `origin`, and with `lines` it gives the value's line there.
    """
    # Strict, or `true` would pass as the number 1. Through JSON, so that lists still fill tuples.
    try:
        return TypeAdapter(kind).validate_json(json.dumps(_plain(values)), strict=True)
    except ValidationError as error:
        keys, problem = _explain(kind, values, error.errors())
        raise _refusal(values, keys, problem, origin, lines) from None


def with_value(section: Any, key: str, value: Any) -> Any:
    """Return a copy of a section of settings, with `value` at the dotted `key`."""
    name, _, rest = key.partition(".")
    if isinstance(section, Mapping):
        return {**section, name: with_value(section[name], rest, value) if rest else value}
    new = with_value(getattr(section, name), rest, value) if rest else value
    return replace(section, **{name: new})


def _refusal(values: Any, keys: Sequence[Any], problem: str, origin: str, lines: bool) -> UserError:
    line = _line_of(values, keys) if lines else None
    place = f"{origin}, line {line}" if line else origin
    return UserError(f"{place}: {'.'.join(map(str, keys)) or 'the content'} {problem}")


def _plain(value: Any) -> Any:
    """Convert a value to what JSON can hold."""
    if hasattr(value, "tolist"):  # from NumPy
        value = value.tolist()
    if isinstance(value, Mapping):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, float) and value.is_integer():
        return int(value)  # `steps: 1e4`
    return value if value is None or isinstance(value, str | int | float) else str(value)


def _explain(kind: type, values: Any, errors: Sequence[Any]) -> tuple[list[Any], str]:
    """Return the keys that lead to a wrong value, and pydantic's complaint in plain words."""
    keys, error = _cause([(_keys_of(values, error), error) for error in errors])
    if error["type"] == _UNKNOWN_KEY:
        known = _keys_under(kind, keys[:-1])
        problem = f"is not a known key. {suggest(str(keys[-1]), known)}"
        if "function" in known and "Did you mean" not in problem:
            problem += " The function's arguments go under settings."
        return keys, problem
    if error["type"] == "missing":
        if keys[-1] == "function":
            return keys, f"is missing. {NAME_A_FUNCTION}"
        return keys, (
            "is missing. Add it, as the family's default preset has it. If params.yaml is from an "
            "earlier version, run `vlrepro upgrade`."
        )
    if isinstance(cause := error.get("ctx", {}).get("error"), SettingError):
        return keys, cause.problem
    given = error["input"]
    wanted = error["msg"].replace("Input should", "it should").replace("an object", "a mapping")
    wanted = wanted.replace("a valid array", "a list").replace("Tuple should", "it should")
    if error["type"] == "string_type" and isinstance(given, int | float | dict):
        wanted = "it should be text: put quotes around it"
    if error["type"] == "literal_error" and "function" in _keys_under(kind, keys):
        function = given if str(given).startswith("custom.") else "custom.MODULE.NAME"
        wanted += f", or {{function: {function}}} for your own"
    return keys, f"is {json.dumps(given, ensure_ascii=False)[:80]}, but {wanted}."


def _keys_of(values: Any, error: Any) -> list[Any]:
    """Return the keys that an error is about. pydantic puts the names of union members between."""
    path = error["loc"]
    last: Sequence[Any] = ()
    if error["type"] in ("missing", _UNKNOWN_KEY):
        path, last = path[:-1], path[-1:] or [None]
    elif isinstance(cause := error.get("ctx", {}).get("error"), SettingError):
        last = cause.key.split(".")
    keys = []
    for key in path:
        if _holds(values, key):
            keys.append(key)
            values = values[key]
    return [*keys, *last]


def _cause(errors: Sequence[tuple[list[Any], Any]]) -> tuple[list[Any], Any]:
    """Choose the error to report, from all of them with their keys."""
    # A misspelt key is also a missing one, and the misspelling is the cause.
    if unknown := [(keys, error) for keys, error in errors if error["type"] == _UNKNOWN_KEY]:
        return unknown[0]
    # Every member of a union complains. The one that was meant gets furthest into the value.
    first = errors[0][0]
    within = [(keys, error) for keys, error in errors if keys[: len(first)] == first]
    return max(within, key=lambda each: (len(each[0]), each[1]["type"] == "literal_error"))


def _keys_under(kind: type, parents: Sequence[Any]) -> list[str]:
    """List the keys that are allowed in the section that `parents` lead to."""
    schema = TypeAdapter(kind).json_schema()

    def members(node: Any) -> list[dict[str, Any]]:
        if not isinstance(node, dict):
            return []
        if "$ref" in node:
            return members(schema["$defs"][node["$ref"].rsplit("/", 1)[1]])
        return [each for member in node.get("anyOf", []) for each in members(member)] or [node]

    def child(node: dict[str, Any], key: Any) -> Any:
        named = node.get("properties", {}).get(key)
        return named or node.get("additionalProperties") or node.get("items")

    nodes = members(schema)
    for key in parents:
        nodes = [each for node in nodes for each in members(child(node, key))]
    return [key for node in nodes for key in node.get("properties", {})]


def _holds(values: Any, key: Any) -> bool:
    if isinstance(values, Mapping):
        return key in values
    return isinstance(values, list | tuple) and isinstance(key, int) and key < len(values)


def _existing(values: Any, keys: Sequence[Any]) -> list[Any]:
    """Return the leading keys that are in `values`."""
    if keys and _holds(values, keys[0]):
        return [keys[0], *_existing(values[keys[0]], keys[1:])]
    return []


def _line_of(values: Any, keys: Sequence[Any]) -> int | None:
    """Return the line of the deepest of `keys`, if `values` came from `parse_yaml`."""
    line = None
    for key in _existing(values, keys):
        positions = values.lc.data if hasattr(values, "lc") else None  # by key: line, column
        if positions and (position := positions.get(key)):
            line = position[0] + 1
        values = values[key]
    return line
