"""`vlrepro report`: writes a report on the project's run or its latest sweep."""

from pathlib import Path
from typing import Annotated, Literal

from typer import Argument, Option

from vlrepro.errors import say
from vlrepro.families.registry import family_of_project


def report(
    out: Annotated[Path, Argument(help="A folder. An earlier report in it is replaced.")],
    of: Annotated[
        Literal["run", "sweep"] | None,
        Option(help="The project's run, or its latest sweep. Default: the newer."),
    ] = None,
) -> None:
    """Write tables, figures, a page, a model card and a manifest, from recorded results."""
    family = family_of_project()

    from vlrepro.paper.report import choose_study, write_report

    study = choose_study(family, of)
    if study.unfinished:
        say(f"Warning: {len(study.unfinished)} runs of the sweep did not finish, and are left out.")
    write_report(study, out)
    subject = study.origin.get("sweep", "the project's run")
    say(f"Wrote the report on {subject}. Open {out / 'index.html'}.")
