from pathlib import Path
from typing import Annotated

from typer import Argument

from vlrepro.errors import say
from vlrepro.families import export_data, family_of_project
from vlrepro.files import read_manifest, require_empty, write_text


def export(out: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Write the prepared data as ordinary files, in a layout that data.source reads."""
    family, prepared = family_of_project(Path()), Path("data", "prepared")
    about = read_manifest(prepared / "manifest.json", "Run `dvc repro preprocess` first.")
    require_empty(out)
    export_data(family, prepared, out)
    if about["credit"]:
        write_text(out / "CREDIT.md", about["credit"] + "\n")
    say(f"Wrote {out}.")
