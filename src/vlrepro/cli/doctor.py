"""`vlrepro doctor`: checks that this machine can train each family."""

import json
from typing import Annotated

from typer import Exit, Option

from vlrepro.engine.stopping import run_stage


def doctor(
    as_json: Annotated[bool, Option("--json", help="Print the report as JSON.")] = False,
    benchmark: Annotated[
        bool, Option("--benchmark", help="Also time the U-Nets of the presets for GPUs.")
    ] = False,
) -> None:
    """Say what this machine offers, then train and run each family briefly on it."""
    from vlrepro.doctor.checkup import as_text, checkup

    def report() -> None:
        found = checkup(benchmark)
        print(json.dumps(found, indent=2) if as_json else as_text(found))
        raise Exit(0 if found["ok"] else 1)

    run_stage(report)
