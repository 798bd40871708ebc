import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.cli.inspect import SOURCE_HELP
from vlrepro.errors import say
from vlrepro.families import DEFAULT_FAMILY


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to make the project.")],
    family: Annotated[str, Option(help="The kind of model.")] = DEFAULT_FAMILY,
    preset: Annotated[str, Option(help="The params to start from.")] = "default",
    data: Annotated[str | None, Option(metavar="SOURCE", help=SOURCE_HELP)] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a param. Repeatable.")
    ] = None,
) -> None:
    """Make a git and DVC project that is ready for `dvc repro`. Never overwrites."""
    from vlrepro.presets import parse_change, render_preset
    from vlrepro.project import create_project, source_for_params

    changes = [parse_change(text) for text in set_ or []]
    if data is not None:
        changes.append(("data.source", source_for_params(data, folder)))
    create_project(folder, family, render_preset(family, preset, changes))
    say(f"Made the {family} project. Next: cd {shlex.quote(str(folder))} && dvc repro")
