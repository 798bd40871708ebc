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
        str, Option(help="The kind of model, or the folder of your own.")
    ] = DEFAULT_FAMILY,
    preset: Annotated[str, Option(help="The params to start from.")] = "default",
    data: Annotated[str | None, Option(metavar="SOURCE", help=SOURCE_HELP)] = None,
    set_: Annotated[
        list[str] | None, Option("--set", metavar="KEY=VALUE", help="Change a param. Repeatable.")
    ] = None,
) -> None:
    """Make a git and DVC project that is ready for `dvc repro`. Never overwrites."""
    from vlrepro.data.sources.hub import PREFIX
    from vlrepro.project.creation import create_project, named_family, source_for_params
    from vlrepro.project.presets import parse_change, render_preset
    from vlrepro.project.suiting import suited_to_data

    changes = [parse_change(text) for text in set_ or []]
    if data is not None:
        changes.append(("data.source", source := source_for_params(data, folder)))
    with named_family(family) as chosen:
        params = render_preset(chosen, preset, changes)
        if data is not None:
            suited = suited_to_data(chosen, params, source if data.startswith(PREFIX) else data)
            params = render_preset(chosen, preset, [*suited.items(), *changes])
        create_project(folder, chosen, params)
    say(f"Made the {chosen.name} project. Next: cd {shlex.quote(str(folder))} && dvc repro")
