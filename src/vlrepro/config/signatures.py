"""Checks an extension's settings against the arguments that its function takes."""

import inspect
import json
from collections.abc import Callable, Mapping
from importlib import import_module
from typing import Any

from pydantic import ConfigDict, PydanticUserError, ValidationError, create_model

from vlrepro.config.extensions import Extension
from vlrepro.config.schema import SettingError, require
from vlrepro.errors import suggest

AFFECTS_RESULTS = False


def arguments_for(function: Callable[..., object], settings: Mapping[str, Any]) -> dict[str, Any]:
    """Convert settings to the types that `function` declares after its first argument."""
    _, *taken = inspect.signature(function).parameters.values()
    named = {p.name: p for p in taken if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)}
    takes_any = any(p.kind == p.VAR_KEYWORD for p in taken)
    arguments = dict(settings)
    for name in settings.keys() - named.keys():
        advice = suggest(name, named) if named else "It takes none."
        require(takes_any, f"settings.{name}", f"is not an argument of the function. {advice}")
    for name, parameter in named.items():
        key = f"settings.{name}"
        if name not in settings:
            has_default = parameter.default is not parameter.empty
            require(has_default, key, "is missing, and the function has no default. Add it.")
        elif parameter.annotation is not parameter.empty:
            arguments[name] = _as_type(parameter.annotation, function, settings[name], key)
    return arguments


def _as_type(annotation: Any, function: Callable[..., object], value: object, key: str) -> object:
    try:  # an annotation that is text is read in the function's module
        strict = ConfigDict(strict=True)
        model = create_model(
            "Argument", __config__=strict, __module__=function.__module__, value=annotation
        )
        return vars(model.model_validate_json(json.dumps({"value": value})))["value"]
    except ValidationError as error:
        wanted = error.errors()[0]["msg"].replace("Input should", "it should")
        raise SettingError(key, f"is {json.dumps(value)[:80]}, but {wanted}.") from None
    except PydanticUserError:
        raise SettingError(key, "has a type that YAML cannot give. Use a plain one.") from None


def check(extension: Extension) -> None:
    """Check that an extension's function exists and takes its settings.

    This imports the user's module, so it is for params and never for a stored model.
    """
    module, _, name = extension.function.rpartition(".")
    file = f"src/{module.replace('.', '/')}.py"
    try:
        names = vars(import_module(module))
    except ModuleNotFoundError as error:
        if not f"{module}.".startswith(f"{error.name}."):
            raise
        problem = f"is {extension.function}, but there is no {file}. Correct it."
        raise SettingError("function", problem) from None
    if not callable(function := names.get(name)):
        known = [key for key, value in names.items() if getattr(value, "__module__", 0) == module]
        advice = suggest(name, known) if known else "Define it there."
        raise SettingError("function", f"is {extension.function}, which {file} lacks. {advice}")
    problem = f"is {extension.function}, which takes no argument. Give it the first one."
    require(inspect.signature(function).parameters, "function", problem)
    arguments_for(function, extension.settings)
