"""Runs a project's stages without DVC or MLflow: `python -m trainee_stages [NAME]...`.

Without names it runs them all. With FIXED_STATISTICS set, batch norms use their stored statistics
in training too, so that an example's loss does not depend on the others in its process.
"""

import os
import shutil
import sys
from pathlib import Path

from torch.nn.modules.batchnorm import _BatchNorm

from vlrepro.doctor import tiny
from vlrepro.engine.distributed import all_gather, is_leader
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.stopping import run_stage
from vlrepro.families.registry import find_family
from vlrepro.pipeline.dvc_yaml import family_name
from vlrepro.pipeline.family import LINK


def delete_outs(stage):
    """Delete a stage's old outputs, as DVC does before it runs the stage."""
    for path in map(Path, stage.outs):
        if path.is_dir():
            shutil.rmtree(path)
        else:
            path.unlink(missing_ok=True)


def work():
    if "FIXED_STATISTICS" in os.environ:
        _BatchNorm.training = property(lambda _: False, lambda *_: None)
    calls = tiny.stage_calls(find_family(family_name(Path("dvc.yaml").read_text())))
    names = {*sys.argv[1:]}
    assert names <= {name for call in calls for name in (call.stage.name, call.stage.group)}
    for call in calls:
        if names and not names & {call.stage.name, call.stage.group}:
            continue
        if is_leader() and call.stage.name != LINK:
            delete_outs(call.stage)
        all_gather(None)
        tiny.run_stage(call)


if __name__ == "__main__":
    run_stage(lambda: in_each_process(work))
