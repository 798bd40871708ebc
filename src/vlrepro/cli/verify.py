"""`vlrepro verify`: checks that the recorded results can be reproduced."""

from typing import Annotated

from typer import Exit, Option

from vlrepro.engine.stopping import exit_on_sigterm
from vlrepro.families.registry import family_of_project

_EXIT_UNDECIDED = 3  # 2 is for a wrong option


def verify(
    from_: Annotated[
        str | None,
        Option("--from", metavar="STAGE", help="The first stage to rerun, such as evaluate."),
    ] = None,
    tolerance: Annotated[
        float | None,
        Option(min=0, help="How far scores may differ. Default: only by rounding."),
    ] = None,
) -> None:
    """Run the pipeline again, elsewhere and without the cache, and compare. Changes nothing."""
    family = family_of_project()

    from vlrepro.paper import verify as checks

    exit_on_sigterm()
    findings = checks.verify(family, from_, tolerance)
    for finding in findings:
        print(f"{finding.stage}: {finding.verdict}")
        for detail in finding.details:
            print(f"  {detail}")
    diverged = [each for each in findings if each.verdict not in (checks.IDENTICAL, checks.FROZEN)]
    if not diverged:
        print(f"Result: {checks.IDENTICAL}.")
        return
    # From the worst verdict to the mildest.
    codes = {checks.DIFFERENT: 1, checks.UNDECIDED: _EXIT_UNDECIDED, checks.WITHIN: 0}
    worst = next(verdict for verdict in codes if any(each.verdict == verdict for each in diverged))
    print(f"Result: {worst}. The first stage that diverges is {diverged[0].stage}.", flush=True)
    if worst == checks.UNDECIDED:
        print("On another set-up, a run differs as another seed's would. Judge it by the scores.")
    raise Exit(codes[worst])
