"""Times `train@base` and `generate` on an idle machine, and beside one busy program.

python benchmarks/busy.py PROJECT [REPEATS]

The project is a text-to-image one that has run, and this works on a copy of it. `usual` is
OpenMP's own spin, without binding.
"""

import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

SETTINGS = {"ours": {}, "usual": {"GOMP_SPINCOUNT": "300000", "OMP_PROC_BIND": "false"}}


def seconds(project: Path, command: str, variables: dict[str, str], is_busy: bool) -> float:
    with tempfile.TemporaryDirectory() as scratch:
        arguments = {
            "train": ["vlrepro.cli.stage", "text-to-image", "train", "base"],
            "generate": ["vlrepro", "generate", "red heart", "--count", "8", "--out", scratch],
        }[command]
        environment = {"PYTHONPATH": "src", "VLREPRO_INTERNAL_WORK": scratch, **variables}
        busy = subprocess.Popen(["sh", "-c", "while :; do :; done"]) if is_busy else None
        started = time.perf_counter()
        try:
            subprocess.run(
                [sys.executable, "-m", *arguments],
                cwd=project,
                env=os.environ | environment,
                check=True,
                capture_output=True,
            )
            return time.perf_counter() - started
        finally:
            if busy:
                busy.kill()
                busy.wait()


def main(source: str, repeats: str = "3") -> None:
    with tempfile.TemporaryDirectory() as place:
        ignored = shutil.ignore_patterns("work", "mlruns", "cache", ".venv")
        project = shutil.copytree(source, Path(place, "copy"), symlinks=True, ignore=ignored)
        cases = [(name, is_busy) for is_busy in (False, True) for name in SETTINGS]
        for command in ("generate", "train"):
            rounds = [
                [seconds(project, command, SETTINGS[name], is_busy) for name, is_busy in cases]
                for _ in range(int(repeats))
            ]
            for (name, is_busy), times in zip(cases, zip(*rounds, strict=True), strict=True):
                load = "busy" if is_busy else "idle"
                print(f"{command:9}{name:6}{load} {statistics.median(times):6.1f} s", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
