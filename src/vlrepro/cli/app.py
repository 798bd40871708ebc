"""The `vlrepro` command."""

import typer

from vlrepro.cli.export import export
from vlrepro.cli.generate import generate
from vlrepro.cli.init import init
from vlrepro.cli.predict import predict
from vlrepro.cli.preset import preset
from vlrepro.cli.ui import ui
from vlrepro.errors import exit_on_error

app = typer.Typer(
    help="Reproducible vision-language training. Inside a project, `dvc repro` trains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, preset, export, generate, predict, ui):
    app.command()(command)


def main() -> None:
    with exit_on_error():
        app(prog_name="vlrepro")
