"""Starts `trainee.py` or a pipeline, and reads what it leaves."""

import csv
import os
import signal
import subprocess
import time

from ruamel.yaml import YAML
from safetensors.torch import load_file

from support import ROOT, empty_store, environment

COMMAND = ["python", "-m", "trainee"]
OUTPUTS = ("models/toy/model.safetensors", "reports/toy/train.csv", "reports/toy/valid.csv")


def start(folder, *changes, command=COMMAND, with_store=True, **variables):
    folder.mkdir(exist_ok=True)
    if with_store and not (folder / "mlflow.db").exists():  # making one takes seconds
        (folder / "mlflow.db").write_bytes(empty_store())
    path = os.pathsep.join(str(ROOT / name) for name in ("src", "tests"))
    path = os.pathsep.join(filter(None, [variables.pop("PYTHONPATH", ""), path]))
    variables = {"VLREPRO_DEVICE": "cpu", "OMP_NUM_THREADS": "1", **variables}
    return subprocess.Popen(
        [*command, *changes],
        cwd=folder,
        env=environment(PYTHONPATH=path, **variables),
        stdin=subprocess.DEVNULL,
        stderr=subprocess.PIPE,
        text=True,
        start_new_session=True,
    )


def finish(process, code=0):
    """Its messages, once it and all its descendants have ended."""
    _, messages = process.communicate(timeout=240)
    assert process.returncode == code, messages
    assert "Traceback" not in messages, messages
    return messages


def await_file(path, process):
    while not path.exists():
        assert process.poll() is None, process.communicate()[1]
        time.sleep(0.01)


def outputs(folder):
    return [(folder / name).read_bytes() for name in OUTPUTS]


def weights(folder):
    return load_file(folder / OUTPUTS[0])


def curve(folder, split):
    with (folder / f"reports/toy/{split}.csv").open() as file:
        return [{key: float(value) for key, value in row.items()} for row in csv.DictReader(file)]


def recorded(project):
    """The hash of every output."""
    stages = YAML(typ="safe").load(project / "dvc.lock")["stages"]
    return {out["path"]: out["md5"] for stage in stages.values() for out in stage["outs"]}


def killed_at_a_checkpoint(folder, *command):
    command, variables = ["python", "-m", *command], environment(PYTHONPATH="src")
    with subprocess.Popen(command, cwd=folder, env=variables, start_new_session=True) as process:
        while not list(folder.glob("work/train*/*/step-*.pt")):
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGKILL)


def other_pillow(folder):
    """A folder that, first on Python's path, makes Pillow seem to have the version 0.1."""
    (about := folder / "site/pillow-0.1.dist-info").mkdir(parents=True)
    (about / "METADATA").write_text("Name: pillow\nVersion: 0.1\n")
    return about.parent
