"""The shell blocks of the three tutorials, as a reader would run them, one after another."""

import os
import re
import shlex
import subprocess
import sys
import sysconfig

import numpy as np
import pandas as pd
from PIL import Image

from support import ROOT, environment, git, metrics_of

# Stands in for `python3 -m venv`. It lends the 7 GB of packages, but not vlrepro.
BORROWING = f"""#!/bin/sh
{shlex.quote(sys.executable)} "$@" || exit
[ "$2" = venv ] || exit 0
rm -rf "$3"/lib/*/site-packages/*setuptools* "$3"/lib/*/site-packages/distutils*
echo {shlex.quote(sysconfig.get_path("purelib"))} > "$(echo "$3"/lib/*/site-packages)/borrowed.pth"
printf '#!/bin/sh\\nexec python -m dvc "$@"\\n' > "$3/bin/dvc" && chmod +x "$3/bin/dvc"
"""
SHORTER = " ".join(
    f"--set {change}"
    for change in (
        "text_encoder.model=random:t5",
        "unets.base.train.steps=20",
        "unets.sr.train.steps=5",
        "unets.base.train.log_checkpoints=false",
        "unets.sr.train.log_checkpoints=false",
        "sampling.steps=2",
        "evaluate.dinov2=null",
    )
)


def blocks(name):
    text = (ROOT / f"docs/tutorials/{name}.md").read_text()
    text = text.replace("--data pictures", f"--data pictures {SHORTER}")
    return re.findall(r"```sh\n(.*?)```", text, re.S)


def follow(steps, folder, variables):
    script = "".join(['dvc() { python -m dvc "$@"; }\n', *steps])
    result = subprocess.run(
        ["bash", "-e", "-c", script], cwd=folder, env=variables, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout + result.stderr
    return result


def test_the_tutorials_work_as_written(tmp_path):
    (pictures := tmp_path / "pictures").mkdir()
    for number in range(40):
        pixels, colour = np.full((32, 32, 3), 255, np.uint8), ("red", "green", "blue")[number % 3]
        pixels[number // 3 :][:16, 8:24] = np.eye(3)[number % 3] * 220
        Image.fromarray(pixels).save(pictures / f"{number}.png")
        (pictures / f"{number}.txt").write_text(f"a {colour} square")
    author = {
        f"GIT_{who}_{what}": "a@localhost"
        for who in ("AUTHOR", "COMMITTER")
        for what in ("NAME", "EMAIL")
    }
    ours, *theirs = blocks("hand-over")
    command = 'vlrepro() { python -m vlrepro "$@"; }\n'
    follow([command, *blocks("pictures"), *blocks("loss"), ours], tmp_path, environment(**author))
    assert metrics_of(tmp_path / "mine")["data"]["split"] == "valid"
    table = pd.read_csv(tmp_path / "mine/ablation/results.csv")
    models = table[table["scorer"] == "Model"]
    assert list(models["unets.base.train.extra_losses.edges.weight"]) == [0, 1]
    assert list(models["seeds"]) == [2, 2]
    assert models["roughness mean"].nunique() == 2
    assert (models["roughness deviation"] > 0).all()
    assert table[table["scorer"] == "Real images"]["roughness mean"].iloc[0] > 0

    pictures.rename(tmp_path / "gone")
    (python := tmp_path / "python").write_text(BORROWING)
    python.chmod(0o755)
    bare = {**os.environ, "PATH": os.defpath, "PYTHON": str(python), "PIP_NO_INDEX": "1"}
    bare.pop("PYTHONPATH", None)
    result = follow([*theirs, "vlrepro upgrade || true\n"], tmp_path, bare)
    assert re.findall("Running stage '(.*)'", result.stdout) == ["fingerprint", "generate"]
    assert "This vlrepro is the project's own source" in result.stderr
    own, other = (
        next(tmp_path.glob(f"{path}/*.png")) for path in ("mine/samples", "theirs/theirs")
    )
    assert own.read_bytes() == other.read_bytes()
    assert ".venv" not in git(tmp_path / "theirs", "status", "--porcelain")
