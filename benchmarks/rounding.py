"""Measures how far a project's scores and figures move when the same weights round otherwise.

python benchmarks/rounding.py PROJECT

It runs `evaluate` and `generate` on a copy, on one thread and with older vector instructions.
`verify` allows what this finds.
"""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
from PIL import Image

from vlrepro.config.schema import flatten
from vlrepro.paper.verify import ROUNDING, output_differences
from vlrepro.pipeline.dvc_yaml import RUNNER, family_name

SETUPS = {
    "one thread": {"OMP_NUM_THREADS": "1"},
    "AVX2": {
        "ATEN_CPU_CAPABILITY": "avx2",
        "ONEDNN_MAX_CPU_ISA": "AVX2",
        "MKL_ENABLE_INSTRUCTIONS": "AVX2",
        "OPENBLAS_CORETYPE": "Haswell",
    },
}


def compare(project: Path, again: Path) -> None:
    old, new = (
        flatten(json.loads((p / "reports/metrics.json").read_bytes())) for p in (project, again)
    )
    for name in (name for name, value in old.items() if value != new[name]):
        print(f"  {name}: {old[name]} and {new[name]}")
    for path in sorted(project.glob("reports/figures/*/*.png")):
        ours, theirs = (
            np.asarray(Image.open(file), np.int16)
            for file in (path, again / path.relative_to(project))
        )
        print(f"  {path.name}: {np.abs(ours - theirs).max()} levels")
    os.chdir(project)
    print("  Beyond what verify allows:", [*output_differences(Path("reports"), again, ROUNDING)])


def main(source: str) -> None:
    project = Path(source).resolve()
    family = str(family_name((project / "dvc.yaml").read_text()))
    for name, variables in SETUPS.items():
        with tempfile.TemporaryDirectory() as place:
            ignored = shutil.ignore_patterns("work", "mlruns", "mlflow.db", "cache", ".venv")
            again = shutil.copytree(project, Path(place, "copy"), symlinks=True, ignore=ignored)
            for stage in ("evaluate", "generate"):
                subprocess.run(
                    [sys.executable, "-m", RUNNER, family, stage],
                    cwd=again,
                    env=os.environ | variables | {"PYTHONPATH": "src"},
                    check=True,
                    capture_output=True,
                )
            print(f"{family}, {name}:")
            compare(project, again)


if __name__ == "__main__":
    main(*sys.argv[1:])
