"""`vlrepro init`: makes a project."""

import shlex
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from vlrepro.cli.inspect import SOURCE_HELP
from vlrepro.errors import say
from vlrepro.families.registry import DEFAULT_FAMILY


def init(
    folder: Annotated[Path, Argument(metavar="DIR", help="Where to make the project.")],
    family: Annotated[
        str, Option(help="A model family, or the folder of your own.")
    ] = DEFAULT_FAMILY,
    preset: Annotated[str, Option(help="The params to start from.")] = "default",
    data: Annotated[str | None, Option(metavar="SOURCE", help=SOURCE_HELP)] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a param. Repeatable.")
    ] = None,
    from_: Annotated[
        str | None,
        Option("--from", metavar="MODEL", help="A model or a diffusers pipeline to fine-tune."),
    ] = None,
) -> None:
    """Make a git and DVC project that is ready for `dvc repro`. Never overwrites."""
    from vlrepro.data.sources.hub import PREFIX
    from vlrepro.project.creation import create_project, named_family, source_for_params
    from vlrepro.project.init_params import choose_start, first_params
    from vlrepro.project.presets import parse_change

    changes = [parse_change(text) for text in set_ or []]
    if data is not None:
        source = source_for_params(data, folder)
        changes.append(("data.source", source))
        if data.startswith(PREFIX):  # a local path stays as given, since it is read from here
            data = source
    with named_family(family) as named:
        chosen, preset, model = choose_start(named, preset, from_, folder)
        create_project(folder, chosen, first_params(chosen, preset, changes, data, model))
    say(f"Made the {chosen.name} project. Next: cd {shlex.quote(str(folder))} && dvc repro")
