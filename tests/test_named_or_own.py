"""Mistakes in a param that takes either a built-in name or a user's function."""

from dataclasses import dataclass
from typing import Literal

import pytest

from vlrepro.config.extensions import Extension
from vlrepro.config.params import parse_yaml, validate
from vlrepro.config.schema import Settings
from vlrepro.errors import UserError


@dataclass(frozen=True)
class Section(Settings):
    method: Literal["euler", "heun"] | Extension
    reverse: Extension | Literal["euler", "heun"] | None = None


@dataclass(frozen=True)
class Params(Settings):
    parts: dict[str, Section]


@pytest.mark.parametrize("key", ["method", "reverse"])
@pytest.mark.parametrize(
    ("value", "line", "message"),
    [
        (
            "oiler",
            4,
            """ is "oiler", but it should be 'euler' or 'heun', """
            "or {function: custom.MODULE.NAME} for your own.",
        ),
        ("custom.a.b", 4, "or {function: custom.a.b} for your own."),
        ("[euler]", 4, "it should be 'euler' or 'heun', or {function: "),
        ("\n      functon: custom.a.b", 5, ".functon is not a known key. Did you mean 'function'?"),
        ("{function: custom.a.b, eta: 1}", 4, "The function's arguments go under settings."),
        ("{settings: {eta: 1}}", 4, ".function is missing. Name one in src/custom/"),
        ("{}", 4, ".function is missing. Name one in src/custom/"),
        ("\n      function: euler", 5, ".function is euler. Name one in src/custom/"),
        ("{function: custom.a.b, settings: 1}", 4, ".settings is 1, but it should be a mapping."),
    ],
)
def test_a_mistake_is_named_with_its_key_and_line(key, value, line, message):
    other = "reverse" if key == "method" else "method"
    text = f"parts:\n  first:\n    {other}: heun\n    {key}: {value}\n"
    with pytest.raises(UserError) as error:
        validate(Params, parse_yaml(text, ""), "params.yaml")
    assert str(error.value).startswith(f"params.yaml, line {line}: parts.first.{key}")
    assert message in str(error.value)
