"""What DVC runs: `python -m vlrepro.cli.stage FAMILY STAGE [KEY]`, in the project's folder."""

import os
import sys
from collections.abc import Sequence

from vlrepro.engine.startup import after_imports, before_imports
from vlrepro.engine.stopping import run_stage
from vlrepro.engine.threads import bind_workers, spin_only_when_idle
from vlrepro.errors import UserError, suggest
from vlrepro.io.provenance import SOURCE


def run(family_name: str, stage_name: str) -> None:
    from vlrepro.config.params import read_params
    from vlrepro.families.registry import find_family
    from vlrepro.pipeline.family import FINGERPRINT, LINK, Call
    from vlrepro.pipeline.fingerprinting import refresh_fingerprint, write_fingerprints
    from vlrepro.pipeline.linking import relink_weights
    from vlrepro.pipeline.parts import keep_if_whole
    from vlrepro.pipeline.preflight import check_ahead
    from vlrepro.tracking.relay import start_tracker

    family = find_family(family_name)
    params = read_params(family.params_type)
    if "RANK" not in os.environ:
        keep_if_whole()
    if stage_name == FINGERPRINT:
        write_fingerprints(family, params)
        return check_ahead(family, params, stage_name)
    stages = {stage.name: stage for stage in family.expanded(params)}
    if stage_name not in stages:
        raise UserError(f"{family.name} has no stage {stage_name}. {suggest(stage_name, stages)}")
    if stage_name != LINK and "RANK" not in os.environ:
        start_tracker()
    refresh_fingerprint(family, stages[stage_name], params)
    if stages[stage_name].network:
        bind_workers()
    driver, *parts = map(family.load, stages[stage_name].code)
    if "RANK" not in os.environ:
        check_ahead(family, params, stage_name)
    after_imports()
    relink_weights(stages[stage_name], params)
    return driver(Call(family, stages[stage_name], params), *parts)


def main(arguments: Sequence[str]) -> None:
    try:
        run(arguments[0], "@".join(arguments[1:]))
    except ModuleNotFoundError as error:
        if "." in (error.name or "."):
            raise
        if any((SOURCE / "custom").glob(f"{error.name}*")):
            advice = f"Import src/custom/{error.name} as custom.{error.name}."
            raise UserError(f"There is no module {error.name}. {advice}") from None
        # DVC runs whichever `python` is on the PATH, even when it was itself called by full path.
        raise UserError(
            f"{sys.executable} lacks {error.name}. Activate the project's environment "
            "(`source .venv/bin/activate`), or run `make repro`. Pin a package that your own code "
            "imports in requirements.txt."
        ) from None


if __name__ == "__main__":
    spin_only_when_idle()
    before_imports()
    run_stage(lambda: main(sys.argv[1:]))
