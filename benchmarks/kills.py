"""Kills `dvc repro` again and again while it trains, and compares the result with a clean run's.

A kill falls in start-up, just after a checkpoint, or while one is being written. After each, one
thing is edited that cannot change the weights.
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
from typing import Any

from mlflow import MlflowClient
from ruamel.yaml import YAML

# Each family's stage, the key of its settings, and its network.
_TRAINED = {
    "text-to-image": ("train@base", "unets.base.train", "unets/base"),
    "captioner": ("train", "train", "decoder"),
    "autoencoder": ("train", "train", "network"),
    "reasoning": ("train@network", "train", "network"),
    "sign": ("train", "train", "recogniser"),
}


def _repro(project: Path, stage: str) -> subprocess.Popen[str]:
    quiet: Any = {"stdout": subprocess.DEVNULL, "stderr": subprocess.PIPE}
    return subprocess.Popen(
        ["dvc", "repro", stage], cwd=project, text=True, start_new_session=True, **quiet
    )


def _finish(process: subprocess.Popen[str], code: int = 0) -> str:
    _, messages = process.communicate()
    if process.returncode != code or re.search("Traceback|afresh", messages):
        sys.exit(f"{messages}\n`dvc repro` ended with {process.returncode}.")
    return messages


def _kill_once(project: Path, stage: str, moment: str, chance: random.Random) -> str:
    def appears(pattern: str) -> None:
        before = set(project.glob(f"work/{stage}/*/{pattern}"))
        while process.poll() is None and set(project.glob(f"work/{stage}/*/{pattern}")) <= before:
            time.sleep(0.001 if "partial" in pattern else 0.02)

    process = _repro(project, stage)
    if moment == "start-up":
        time.sleep(chance.uniform(0, 6))
    else:
        appears("step-*.pt")
        appears(".step-*.partial") if moment == "writing" else time.sleep(chance.uniform(0, 0.1))
    os.killpg(process.pid, signal.SIGKILL)
    return _finish(process, -signal.SIGKILL)


def _edit(project: Path, key: str, chance: random.Random) -> str:
    yaml = YAML()
    above = train = params = yaml.load(project / "params.yaml")
    for name in key.split("."):
        above, train = train, train[name]
    settings = {
        "log_every_steps": (train, chance.randint(1, 20)),
        "checkpoint_every_steps": (train, chance.randint(3, 9)),
        "keep_checkpoints": (train, chance.randint(1, 4)),
        "log_checkpoints": (train, chance.random() < 0.5),
    }
    if train["final_weights"] == "last":
        settings["validate_every_steps"] = train, chance.randint(10, 50)
    if "preview" in above:
        settings["every_steps"] = above["preview"], chance.randint(50, 100)
    name = chance.choice([*settings, "comment"])
    if name == "comment":
        with (project / "src/vlrepro/engine/fit.py").open("a") as file:
            file.write("# A comment\n")
    else:
        section, section[name] = settings[name]
        yaml.dump(params, project / "params.yaml")
    return name


def _trial(family: str, kills: int, scratch: Path) -> dict[str, Any]:
    (stage, key, network), chance = _TRAINED[family], random.Random(family)
    train = {"steps": 40 * kills, "epochs": "null", "accumulation": 2, "checkpoint_every_steps": 7}
    flags = [word for name, value in train.items() for word in ("--set", f"{key}.{name}={value}")]
    init = (
        "vlrepro",
        "init",
        (killed := scratch / "killed"),
        "--family",
        family,
        "--preset",
        "smoke",
    )
    subprocess.run([*init, *flags], check=True, capture_output=True)
    _finish(_repro(killed, "preprocess" if family in ("autoencoder", "sign") else "encode"))
    clean = shutil.copytree(killed, scratch / "clean", symlinks=True)
    moments, edits, messages, cut_writes = Counter[str](), Counter[str](), "", 0
    for moment in chance.choices(["start-up", "training", "writing"], [1, 2, 2], k=kills):
        messages += _kill_once(killed, stage, moment, chance)
        cut_writes += moment == "writing" and any(killed.glob("work/*/*/.step-*.partial"))
        moments[moment] += 1
        edits[_edit(killed, key, chance)] += 1
    messages += _finish(_repro(killed, stage))
    shutil.copy(killed / "params.yaml", clean)
    _finish(_repro(clean, stage))
    outputs = f"models/{network}/model.safetensors", f"reports/plots/{Path(network).name}/train.csv"
    client = MlflowClient(f"sqlite:///{killed / 'mlflow.db'}")
    return {
        "family": family,
        "kills": moments,
        "cut_writes": cut_writes,
        "edits": edits,
        "resumed_from": list(map(int, re.findall(r"Resuming from step (\d+)", messages))),
        "same_bytes": all((clean / n).read_bytes() == (killed / n).read_bytes() for n in outputs),
        "mlflow_runs": len(client.search_runs(["1"], f"run_name = '{stage}'")),
    }


def main() -> None:
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("--kills", type=int, default=200, help="shared among the families")
    parser.add_argument("--family", choices=_TRAINED, action="append", help="by default, all")
    options, failed = parser.parse_args(), False
    for family in (families := options.family or _TRAINED):
        with tempfile.TemporaryDirectory() as scratch:
            result = _trial(family, -(-options.kills // len(families)), Path(scratch))
        print(json.dumps(result), flush=True)
        failed |= not result["same_bytes"] or result["mlflow_runs"] != 1
    sys.exit(failed)


if __name__ == "__main__":
    main()
