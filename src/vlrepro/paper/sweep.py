"""Runs a grid of params and seeds as DVC experiments, in a scratch copy that shares the cache.

DVC's own `--temp` copies lack a user's ignored data, and each would repeat the download stage.
A sweep keeps no progress of its own: run again, DVC serves the finished runs from its cache.
"""

import json
import math
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from typing import Any

from ruamel.yaml import YAMLError

from vlrepro.config.params import plain_yaml, read_yaml
from vlrepro.errors import UserError, say
from vlrepro.io.files import hash_file, hash_value, write_manifest, write_text
from vlrepro.io.git import git
from vlrepro.io.locks import file_lock
from vlrepro.io.provenance import ROOT_VARIABLE, WORK_VARIABLE, nearest_dvc_root, repository_root
from vlrepro.paper.runs import FAILED, FINISHED, PENDING, SWEEPS, Run, git_state
from vlrepro.paper.scratch import Scratch
from vlrepro.pipeline.family import Family
from vlrepro.project.presets import changed_text
from vlrepro.tracking.runs import SweepRun

Axes = dict[str, list[Any]]  # the values to try, by dotted key
_MAX_RUNS = 10_000


def read_axes(texts: Sequence[str], seeds: int | None, split: str | None) -> Axes:
    """Read the options `--set`, `--seeds` and `--split` as the axes of a grid.

    The seed is the last axis, so that runs which share their data follow each other.
    """
    axes: Axes = {}
    for key, values in map(_parse_axis, texts):
        if key in axes:
            raise UserError(f"--set {key} is given twice. Give its values once: {key}=A,B.")
        axes[key] = values
    for flag, given, key in (("--seeds", seeds, "seed"), ("--split", split, "evaluate.split")):
        if given and key in axes:
            raise UserError(f"{flag} and --set {key} both set {key}. Give only one.")
    axes.setdefault("evaluate.split", [split or "valid"])
    params = read_yaml(Path("params.yaml"))
    first_seed = params["seed"] if isinstance(params.get("seed"), int) else 0
    count = math.prod(map(len, axes.values())) * (seeds or 1)
    if count > _MAX_RUNS:
        raise UserError(f"That is {count:,} runs, and a sweep has at most {_MAX_RUNS:,}. Split it.")
    seed_values = axes.pop("seed", None) or [first_seed + n for n in range(seeds or 1)]
    return {**axes, "seed": seed_values}


def _parse_axis(text: str) -> tuple[str, list[Any]]:
    """Split `KEY=A,B` into the key and its distinct values."""
    key, _, listed = text.partition("=")
    try:
        values = plain_yaml(f"[{listed}]")
    except YAMLError:
        values = None
    if not values or not isinstance(values, list):
        raise UserError(
            f"--set {text} cannot be read. Write KEY=A,B with each value in YAML, such as "
            """sampling.guidance=1,[3,1], and put "quotes" around text with a comma or a sign."""
        )
    return key.strip(), [value for n, value in enumerate(values) if value not in values[:n]]


@dataclass(frozen=True)
class Trial:
    """One point of the grid. It has either `params` or an `error`."""

    changes: dict[str, Any]  # by dotted key
    params: str = ""  # the text of its params.yaml
    error: str | None = None  # why those params are not valid

    @property
    def label(self) -> str:
        return ", ".join(
            f"{key}={json.dumps(value, ensure_ascii=False, default=str)}"
            for key, value in self.changes.items()
        )


def trials(family: Family, axes: Axes) -> list[Trial]:
    """List every combination of the axes' values. At least one must give valid params."""
    grid = []
    for values in product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        try:
            grid.append(Trial(changes, params=changed_text(family, list(changes.items()))))
        except UserError as error:
            grid.append(Trial(changes, error=str(error)))
    if all(trial.error for trial in grid):
        raise UserError(grid[0].error)
    return grid


def run_sweep(family: Family, axes: Axes, command: str) -> tuple[Path, list[dict[str, Any]]]:
    """Run every trial, and return the sweep's folder and the entries of the runs that failed."""
    grid = trials(family, axes)
    state = git_state()
    if state["commit"] is None:
        raise UserError("DVC's experiments start from a git commit. Commit the project first.")
    folder = SWEEPS / _sweep_name(axes, state["commit"])
    planned = [
        {"name": f"{folder.name}-{number}", "changes": trial.label, "status": PENDING}
        for number, trial in enumerate(grid, start=1)
    ]
    plan = {**family.identity, "sweep": folder.name, "command": command, **state}
    plan["planned"] = planned
    with file_lock(SWEEPS / ".lock", "sweeping"):
        write_text(SWEEPS / ".gitignore", "*\n")
        for leftover in SWEEPS.glob("scratch-*"):
            shutil.rmtree(leftover, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=SWEEPS.resolve()) as temporary:
            scratch = _make_scratch(Path(temporary), axes)
            for lock in (Path("dvc.lock"), folder / "dvc.lock"):  # the sweep's own one wins
                if lock.is_file():
                    shutil.copyfile(lock, scratch.project / "dvc.lock")
            write_manifest(folder / "sweep.json", plan)
            _run_trials(scratch, folder, grid, plan)
    return folder, [entry for entry in planned if entry["status"] == FAILED]


def _sweep_name(axes: Axes, commit: str) -> str:
    """Name a sweep by its grid, params and code, so that the same command resumes it."""
    sources = sorted((nearest_dvc_root() / "src").rglob("*.py"))
    hashes = [hash_file(path) for path in (Path("dvc.yaml"), Path("params.yaml"), *sources)]
    return "sweep-" + hash_value([repr(axes), commit, hashes])[:6]


def _make_scratch(folder: Path, axes: Axes) -> Scratch:
    """Make a scratch copy with the project's git history, DVC cache and MLflow store.

    Its checkpoints are kept outside it, so that an interrupted run can resume.
    """
    root, dvc_root = repository_root(Path.cwd()), nearest_dvc_root()
    variables = {ROOT_VARIABLE: str(dvc_root), WORK_VARIABLE: str((SWEEPS / "work").resolve())}
    scratch = Scratch.make(folder, variables, axes)

    git(folder, "clone", "--quiet", "--shared", "--no-checkout", root, ".clone")
    (folder / ".clone" / ".git").rename(scratch.root / ".git")
    git(scratch.root, "reset", "--quiet", git(root, "rev-parse", "HEAD"))
    for key, default in {"user.name": "vlrepro", "user.email": "vlrepro@localhost"}.items():
        git(scratch.root, "config", key, git(root, "config", key, check=False) or default)
    git(scratch.root, "config", "commit.gpgsign", "false")

    for name in ("config", ".gitignore"):
        if (dvc_root / ".dvc" / name).is_file():
            shutil.copyfile(dvc_root / ".dvc" / name, scratch.dvc_root / ".dvc" / name)
    settings = f"[cache]\n    dir = '''{_dvc_cache()}'''\n    type = 'reflink,hardlink,copy'\n"
    write_text(scratch.dvc_root / ".dvc" / "config.local", settings)
    return scratch


def _dvc_cache() -> str:
    command = [sys.executable, "-m", "dvc", "cache", "dir"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"`dvc cache dir` failed: {result.stderr.strip()}")
    return result.stdout.rstrip("\n")


def _run_trials(scratch: Scratch, folder: Path, grid: list[Trial], plan: dict[str, Any]) -> None:
    """Run the trials in order, and record each one's outcome in `plan` and in MLflow."""
    sweep_run = SweepRun(plan["family"], folder.name, plan["command"])
    status = "KILLED"
    try:
        for number, (trial, entry) in enumerate(zip(grid, plan["planned"], strict=True), start=1):
            name = entry["name"]
            say(f"\n{name} ({number} of {len(grid)}): {trial.label}")
            if error := trial.error or _run_experiment(scratch, name, trial.params, folder):
                entry |= {"status": FAILED, "error": error}
                sweep_run.add_failed(name, trial.changes, error)
            else:
                run = Run.from_lock(name, scratch.project, plan["family"]).save(folder / name)
                entry["status"] = FINISHED
                sweep_run.add(name, run.params, run.metrics, run.curves)
            write_manifest(folder / "sweep.json", plan)
        status = "FAILED" if any("error" in entry for entry in plan["planned"]) else "FINISHED"
    finally:
        sweep_run.finish(status)


def _run_experiment(scratch: Scratch, name: str, params: str, folder: Path) -> str | None:
    """Run one DVC experiment, and return its error, or None on success."""
    write_text(scratch.project / "params.yaml", params)
    try:
        error = scratch.dvc("exp", "run", "--name", name, "dvc.yaml")
    finally:  # DVC never serves the download stage from its cache, only from the lock
        if (scratch.project / "dvc.lock").is_file():
            write_text(folder / "dvc.lock", (scratch.project / "dvc.lock").read_text("utf-8"))
    # With its ref, the experiment shows in the real project's `dvc exp show`.
    for ref in git(scratch.root, "for-each-ref", "--format=%(refname)", "refs/exps").split():
        if ref.endswith(f"/{name}"):
            options = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc"]
            git(Path.cwd(), "fetch", *options, scratch.root, f"+{ref}:{ref}")
    return error
