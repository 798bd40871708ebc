from pathlib import Path
from typing import Annotated

from typer import Argument

from vlrepro.errors import say
from vlrepro.families import family_of_project, require_pairs


def export(out: Annotated[Path, Argument(help="A new or empty folder.")]) -> None:
    """Write the prepared data as the model sees it: PNGs and metadata.jsonl for each split."""
    from vlrepro.data.export import export_pairs

    require_pairs(family_of_project(Path()), "export")
    export_pairs(Path("data", "prepared"), out)
    say(f"Wrote {out}.")
