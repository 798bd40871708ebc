"""The runs of a sweep: every combination of the given values, with each seed."""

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

Axes = dict[str, list[Any]]
MOST_RUNS = 10_000


@dataclass(frozen=True)
class Trial:
    changes: dict[str, Any]
    params: str | None  # the file's text
    refusal: str | None  # or why the params are not valid


def _axis(text: str) -> tuple[str, list[Any]]:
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


def read_axes(texts: Sequence[str], seeds: int | None, split: str | None) -> Axes:
    """The seed comes last, so that runs which share their data follow each other."""
    axes: Axes = {}
    for key, values in map(_axis, texts):
        if key in axes:
            raise UserError(f"--set {key} is given twice. Give its values once: {key}=A,B.")
        axes[key] = values
    for flag, given, key in (("--seeds", seeds, "seed"), ("--split", split, "evaluate.split")):
        if given and key in axes:
            raise UserError(f"{flag} and --set {key} both set {key}. Give only one.")
    axes.setdefault("evaluate.split", [split or "valid"])
    params = read_yaml(Path("params.yaml"))
    first = params["seed"] if isinstance(params.get("seed"), int) else 0
    if (count := math.prod(map(len, axes.values())) * (seeds or 1)) > MOST_RUNS:
        raise UserError(f"That is {count:,} runs, and a sweep has at most {MOST_RUNS:,}. Split it.")
    seed_values = axes.pop("seed", None) or [first + n for n in range(seeds or 1)]
    return {**axes, "seed": seed_values}


def trials(family: Family, axes: Axes) -> list[Trial]:
    found = []
    for values in product(*axes.values()):
        changes = dict(zip(axes, values, strict=True))
        try:
            found.append(Trial(changes, changed_text(family, list(changes.items())), None))
        except UserError as error:
            found.append(Trial(changes, None, str(error)))
    if all(trial.refusal for trial in found):
        raise UserError(found[0].refusal)
    return found


def _name(axes: Axes, commit: str) -> str:
    sources = sorted((nearest_dvc_root() / "src").rglob("*.py"))
    files = [hash_file(path) for path in (Path("dvc.yaml"), Path("params.yaml"), *sources)]
    return "sweep-" + hash_value([repr(axes), commit, files])[:6]


def _cache_folder() -> str:
    command = [sys.executable, "-m", "dvc", "cache", "dir"]
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        raise UserError(f"`dvc cache dir` failed: {result.stderr.strip()}")
    return result.stdout.rstrip("\n")


def _stand_in(folder: Path, axes: Axes) -> Scratch:
    """With the project's history, cache and MLflow store, and checkpoints that outlast it."""
    root, dvc_root = repository_root(Path.cwd()), nearest_dvc_root()
    variables = {ROOT_VARIABLE: str(dvc_root), WORK_VARIABLE: str((SWEEPS / "work").resolve())}
    scratch = Scratch.make(folder, variables, axes)
    git(folder, "clone", "--quiet", "--shared", "--no-checkout", root, ".clone")
    (folder / ".clone" / ".git").rename(scratch.root / ".git")
    git(scratch.root, "reset", "--quiet", git(root, "rev-parse", "HEAD"))
    for key, stand_in in {"user.name": "vlrepro", "user.email": "vlrepro@localhost"}.items():
        git(scratch.root, "config", key, git(root, "config", key, check=False) or stand_in)
    git(scratch.root, "config", "commit.gpgsign", "false")
    for name in ("config", ".gitignore"):
        if (dvc_root / ".dvc" / name).is_file():
            shutil.copyfile(dvc_root / ".dvc" / name, scratch.dvc_root / ".dvc" / name)
    settings = f"[cache]\n    dir = '''{_cache_folder()}'''\n    type = 'reflink,hardlink,copy'\n"
    write_text(scratch.dvc_root / ".dvc" / "config.local", settings)
    return scratch


def _experiment(scratch: Scratch, name: str, params: str, folder: Path) -> str | None:
    """Returns None, or why it failed. The experiment then shows in the project's `dvc exp show`."""
    write_text(scratch.project / "params.yaml", params)
    try:
        failure = scratch.dvc("exp", "run", "--name", name, "dvc.yaml")
    finally:  # DVC never serves the download stage from its cache, only from the lock
        if (scratch.project / "dvc.lock").is_file():
            write_text(folder / "dvc.lock", (scratch.project / "dvc.lock").read_text("utf-8"))
    for ref in git(scratch.root, "for-each-ref", "--format=%(refname)", "refs/exps").split():
        if ref.endswith(f"/{name}"):
            quietly = ["--quiet", "--no-tags", "--no-write-fetch-head", "--no-auto-gc"]
            git(Path.cwd(), "fetch", *quietly, scratch.root, f"+{ref}:{ref}")
    return failure


def label(changes: dict[str, Any]) -> str:
    return ", ".join(
        f"{k}={json.dumps(v, ensure_ascii=False, default=str)}" for k, v in changes.items()
    )


def _run_all(scratch: Scratch, folder: Path, grid: list[Trial], record: dict[str, Any]) -> None:
    family, group = record["family"], SweepRun(record["family"], folder.name, record["command"])
    status = "KILLED"
    try:
        for number, (trial, entry) in enumerate(zip(grid, record["planned"], strict=True), start=1):
            name = entry["name"]
            say(f"\n{name} ({number} of {len(grid)}): {entry['changes']}")
            failure = trial.refusal or _experiment(scratch, name, trial.params or "", folder)
            if failure:
                entry |= {"status": FAILED, "error": failure}
                group.add_failed(name, trial.changes, failure)
            else:
                run = Run.recorded(name, scratch.project, family).kept(folder / name)
                entry["status"] = FINISHED
                group.add(name, run.params, run.metrics, run.curves)
            write_manifest(folder / "sweep.json", record)
        status = "FAILED" if any("error" in entry for entry in record["planned"]) else "FINISHED"
    finally:
        group.finish(status)


def sweep(family: Family, axes: Axes, command: str) -> tuple[Path, list[dict[str, Any]]]:
    """The sweep's folder, and its runs that failed."""
    grid, state = trials(family, axes), git_state()
    if state["commit"] is None:
        raise UserError("DVC's experiments start from a git commit. Commit the project first.")
    folder = SWEEPS / _name(axes, state["commit"])
    planned = [
        {"name": f"{folder.name}-{number}", "changes": label(trial.changes), "status": PENDING}
        for number, trial in enumerate(grid, start=1)
    ]
    record = {**family.identity, "sweep": folder.name, "command": command, **state}
    with file_lock(SWEEPS / ".lock", "sweeping"):
        write_text(SWEEPS / ".gitignore", "*\n")
        for left in SWEEPS.glob("scratch-*"):
            shutil.rmtree(left, ignore_errors=True)
        with tempfile.TemporaryDirectory(prefix="scratch-", dir=SWEEPS.resolve()) as place:
            scratch = _stand_in(Path(place), axes)
            for lock in filter(Path.is_file, [Path("dvc.lock"), folder / "dvc.lock"]):
                shutil.copyfile(lock, scratch.project / "dvc.lock")
            write_manifest(folder / "sweep.json", {**record, "planned": planned})
            _run_all(scratch, folder, grid, {**record, "planned": planned})
    return folder, [entry for entry in planned if entry["status"] == FAILED]
