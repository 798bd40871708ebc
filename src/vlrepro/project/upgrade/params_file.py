"""Applies the migrations to the text of a `params.yaml`, and changes no other character."""

import json
import re
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, fields, is_dataclass
from functools import reduce
from operator import getitem
from typing import Any, get_args, get_origin

from ruamel.yaml.comments import CommentedMap

from vlrepro.config.extensions import Extension
from vlrepro.config.migrations import SaferDefault, migrated
from vlrepro.config.params import parse_yaml
from vlrepro.config.schema import as_text, flatten
from vlrepro.project.presets import SPLIT, TUNING_SPLIT

PARAMS = "params.yaml"


def with_new_keys(text: str, params_type: type | None, preset: str) -> tuple[str, list[str]]:
    """Return the text with the keys that it lacks, and their dotted names.

    Those of the migrations get their old values. The optional keys of `params_type` get their
    defaults, since `dvc exp run -S` sets only keys that are written. Comments come from the
    family's default `preset`.
    """
    params = parse_yaml(text, PARAMS)
    if not isinstance(params, CommentedMap):
        return text, []
    complete = migrated(params)
    _add_defaults(params_type, complete)
    lines, names = text.splitlines(), []
    insertions: dict[tuple[int, int], list[str]] = {}  # by line, and by column from the right
    in_braces: list[tuple[int, int, str]] = []
    for section, name, value in _missing(params, complete):
        key = name.rpartition(".")[2]
        names.append(name)
        if section.fa.flow_style():
            in_braces.append((section.lc.line, section.lc.col, f"{key}: {json.dumps(value)}, "))
        else:
            end, column = _end_of(section, lines)
            insertions.setdefault((end, -column), []).extend(_lines(name, value, column, preset))
    for row, column, entry in sorted(set(in_braces), reverse=True):
        inside = lines[row].index("{", column) + 1
        lines[row] = lines[row][:inside] + entry + lines[row][inside:]
    for (end, _), new_lines in sorted(insertions.items(), reverse=True):
        lines[end:end] = new_lines
    ending = "\r\n" if "\r\n" in text else "\n"
    return ("".join(line + ending for line in lines) if names else text), names


def _add_defaults(kind: Any, section: object) -> None:
    if not isinstance(section, dict):
        return
    if get_origin(kind) is dict:
        for item in section.values():
            _add_defaults(get_args(kind)[1], item)
    elif not is_dataclass(kind):  # such as a union
        for member in get_args(kind):
            _add_defaults(member, section)
    elif not issubclass(kind, Extension):  # type: ignore[arg-type]
        for field in fields(kind):
            default = field.default if field.default_factory is MISSING else field.default_factory()
            if field.name in section:
                _add_defaults(field.type, section[field.name])
            elif default is not MISSING:
                section[field.name] = default


def _missing(
    params: CommentedMap, complete: Mapping[str, Any]
) -> Iterator[tuple[CommentedMap, str, Any]]:
    """Yield each key that only `complete` has: its section in `params`, dotted name and value."""
    seen: set[int] = set()  # a YAML alias names one section twice

    def walk(section: CommentedMap, wanted: Mapping[str, Any], prefix: str) -> Iterator[Any]:
        seen.add(id(section))
        for key, value in wanted.items():
            if key not in section:
                yield section, f"{prefix}{key}", value
            elif isinstance(section[key], CommentedMap) and id(section[key]) not in seen:
                yield from walk(section[key], value, f"{prefix}{key}.")

    return walk(params, complete, "")


def _end_of(section: CommentedMap, lines: list[str]) -> tuple[int, int]:
    """Return the number of the line after a section's last value, and the column of its keys."""
    start = section.lc.line, section.lc.col  # all there is, if its only key is YAML's `<<`
    end, column = max([start, *(tuple(place[:2]) for place in (section.lc.data or {}).values())])
    for number, line in enumerate(lines[end:], start=end):
        if line.strip() and not line.lstrip().startswith("#"):
            if len(line) - len(line.lstrip()) < column:
                break
            end = number + 1
    return end, column


def _lines(name: str, value: Any, column: int, preset: str) -> list[str]:
    """Write one key as YAML, with the comment that it has in the preset."""
    *parents, key = name.split(".")
    for parent in parents:  # a key such as `steps` has another comment in each section
        if found := re.search(rf"^ *{re.escape(parent)}:", preset, re.M):
            preset = preset[found.end() :]
    found = re.search(rf"^ *{key}:.*?(  # .*)?$", preset, re.M)
    start, comment = f"{' ' * column}{key}:", (found and found[1]) or ""
    if not (isinstance(value, dict) and value):
        return [f"{start} {_scalar(value)}{comment}"]
    lines = [start + comment]
    for inner, item in value.items():
        lines += _lines(f"{key}.{inner}", item, column + 2, preset)
    return lines


def _scalar(value: object) -> str:
    is_word = isinstance(value, str) and re.fullmatch(r"[a-z][\w/@.-]*", value)
    return str(value) if is_word else json.dumps(value)


def with_safer_default(
    text: str, default: SaferDefault, history: str, preset: str
) -> tuple[str, str | None]:
    """Replace an old default that the user never chose. Also return what to tell them.

    A value was chosen if the file's `history`, as git's patches, shows another. `preset` is the
    family's default. It is empty for a user's own family, whose `data` keys mean what they choose.
    """
    params, key, old = parse_yaml(text, PARAMS), default.key, as_text(default.old)
    today = flatten(parse_yaml(preset, "") or {}) | {SPLIT: TUNING_SPLIT}
    new = as_text(today.get(key, old))
    if str(flatten(params).get(key)) != old or new == old:
        return text, None
    *parents, name = key.split(".")
    earlier = re.findall(rf"""^[+-](?:[^#\n]*[ {{,])?{name}: *["']?([\w.]+)""", history, re.M)
    if not set(earlier) <= {old}:
        return text, f"{key} stays {old}, as you set it. With {new}, the default, {default.effect}."
    lines, (row, column) = text.split("\n"), reduce(getitem, parents, params).lc.value(name)
    lines[row] = lines[row][:column] + re.sub(r"^[^\s,}]+", new, lines[row][column:])
    return "\n".join(lines), f"{key} is now {new}, so that {default.effect}. It was {old}."
