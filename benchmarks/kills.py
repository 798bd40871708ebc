"""Kills `dvc repro` again and again while it trains, and compares the result with a clean run's.

A kill falls in start-up, just after a checkpoint, or while one is being written.
"""

import json
import os
import random
import re
import shutil
import signal
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

from mlflow import MlflowClient

from measure import new_project

_STAGE = "train@base"
_OUTPUTS = ["models/unets/base/model.safetensors", "reports/plots/base/train.csv"]


def _repro(project: Path, stage: str = _STAGE) -> subprocess.Popen[str]:
    quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        ["dvc", "repro", stage], cwd=project, text=True, start_new_session=True, **quiet
    )


def _finish(process: subprocess.Popen[str], code: int = 0) -> str:
    _, messages = process.communicate()
    if process.returncode != code or "Traceback" in messages:
        sys.exit(f"{messages}\n`dvc repro` ended with {process.returncode}.")
    return messages


def _kill_once(project: Path, moment: str, chance: random.Random) -> str:
    def appears(pattern: str) -> None:
        before = set(project.glob(f"work/{_STAGE}/*/{pattern}"))
        while process.poll() is None and set(project.glob(f"work/{_STAGE}/*/{pattern}")) <= before:
            time.sleep(0.001 if "partial" in pattern else 0.05)

    process = _repro(project)
    if moment == "start-up":
        time.sleep(chance.uniform(0, 8))
    else:
        appears("step-*.pt")
        appears(".step-*.partial") if moment == "writing" else time.sleep(chance.uniform(0, 0.3))
    os.killpg(process.pid, signal.SIGKILL)
    return _finish(process, -signal.SIGKILL)


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=30)
    kills, chance = parser.parse_args().kills, random.Random(0)
    train = {"steps": 25 * kills, "accumulation": 2, "checkpoint_every_steps": 7}
    changes = [f"unets.base.train.{key}={value}" for key, value in train.items()]
    with tempfile.TemporaryDirectory() as scratch:
        clean = new_project(Path(scratch, "clean"), "openmoji", *changes, preset="smoke")
        _finish(_repro(clean, "encode"))
        killed = shutil.copytree(clean, Path(scratch, "killed"), symlinks=True)
        _finish(_repro(clean))
        moments, messages, cut_writes = Counter[str](), "", 0
        for moment in chance.choices(["start-up", "training", "writing"], [1, 2, 2], k=kills):
            messages += _kill_once(killed, moment, chance)
            moments[moment] += 1
            cut_writes += moment == "writing" and any(killed.glob("work/*/*/.step-*.partial"))
        messages += _finish(_repro(killed))
        same = all((clean / name).read_bytes() == (killed / name).read_bytes() for name in _OUTPUTS)
        client = MlflowClient(f"sqlite:///{killed / 'mlflow.db'}")
        runs = client.search_runs(["1"], f"run_name = '{_STAGE}'")
    resumed = list(map(int, re.findall(r"Resuming from step (\d+)", messages)))
    result = {"kills": moments, "cut_writes": cut_writes, "resumed_from": resumed}
    print(json.dumps({**result, "same_bytes": same, "mlflow_runs": len(runs)}))
    sys.exit(not same or len(runs) != 1)


if __name__ == "__main__":
    main()
