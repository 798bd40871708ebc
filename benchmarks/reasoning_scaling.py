"""Time and memory of the reasoner's `preprocess`, on the default scenes and on ten times as many.

Exits with 1 if the time grows faster than the input, or the memory by more than half. Linux only.
"""

import json
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from measure import Usage, measure
from vlrepro.families.registry import find_family
from vlrepro.project.presets import changed_params

_TIMES = 10
_STAGE = [sys.executable, "-m"]


def _preprocess(times: int) -> Usage:
    scenes = changed_params(find_family("reasoning"), None, []).scenes
    changes = [f"--set=scenes.{s}={times * getattr(scenes, s)}" for s in ("train", "valid", "test")]
    with tempfile.TemporaryDirectory() as scratch:
        project = Path(scratch)
        measure([*_STAGE, "vlrepro", "init", ".", "--family", "reasoning", *changes], project)
        measure([*_STAGE, "vlrepro.cli.stage", "reasoning", "download"], project)
        return measure([*_STAGE, "vlrepro.cli.stage", "reasoning", "preprocess"], project)


def main() -> None:
    few, many = (asdict(_preprocess(times)) for times in (1, _TIMES))
    growth = {name: round(many[name] / few[name], 2) for name in ("seconds", "peak_mb")}
    print(json.dumps({"default": few, "ten_times": many, "growth": growth}))
    sys.exit(growth["seconds"] > _TIMES or growth["peak_mb"] > 1.5)


if __name__ == "__main__":
    main()
