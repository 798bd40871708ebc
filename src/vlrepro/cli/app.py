"""The `vlrepro` command."""

import io
import sys

import typer

from vlrepro.cli.export import export
from vlrepro.cli.generate import generate
from vlrepro.cli.init import init
from vlrepro.cli.inspect import inspect
from vlrepro.cli.predict import predict
from vlrepro.cli.preset import preset
from vlrepro.cli.report import report
from vlrepro.cli.score import score
from vlrepro.cli.sweep import sweep
from vlrepro.cli.ui import ui
from vlrepro.cli.verify import verify
from vlrepro.errors import exit_on_error

app = typer.Typer(
    help="Reproducible vision-language training. Inside a project, `dvc repro` trains.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (init, preset, inspect, export, generate, predict, score, sweep, report, verify, ui):
    app.command()(command)


def main() -> None:
    # Captions and file names need not fit the terminal's encoding.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    with exit_on_error():
        app(prog_name="vlrepro")
