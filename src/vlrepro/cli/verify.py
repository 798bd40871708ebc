from typing import Annotated

from typer import Exit, Option

from vlrepro.engine.stopping import exit_on_sigterm
from vlrepro.families.registry import family_of_project

_MOST_DETAILS = 12


def verify(
    from_: Annotated[
        str | None,
        Option("--from", metavar="STAGE", help="Such as evaluate, to start from the weights."),
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(min=0, help="How far metrics may move. By default, only on other hardware."),
    ] = None,
) -> None:
    """Run the pipeline again, elsewhere and without the cache, and compare. Changes nothing."""
    family = family_of_project()

    from vlrepro.paper import verify as checks

    exit_on_sigterm()
    findings = checks.verify(family, from_, tolerance)
    for finding in findings:
        print(f"{finding.stage}: {finding.verdict}")
        for detail in finding.details[:_MOST_DETAILS]:
            print(f"  {detail}")
    diverged = [
        finding for finding in findings if finding.verdict in (checks.WITHIN, checks.DIFFERENT)
    ]
    if not diverged:
        print(f"Result: {checks.IDENTICAL}.")
        return
    is_different = any(finding.verdict == checks.DIFFERENT for finding in diverged)
    verdict = checks.DIFFERENT if is_different else checks.WITHIN
    print(f"Result: {verdict}. The first stage that diverges is {diverged[0].stage}.", flush=True)
    if is_different:
        raise Exit(1)
