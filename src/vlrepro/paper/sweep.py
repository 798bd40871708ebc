"""Runs a grid as DVC experiments, in a stand-in for the project that shares its cache.

DVC's own `--temp` copies lack a user's ignored data, and each would repeat the download stage.
A sweep keeps no progress of its own: run again, DVC serves the finished runs from its cache.
"""

import json
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, say
from vlrepro.io.files import hash_file, hash_value, write_manifest, write_text
from vlrepro.io.git import git
from vlrepro.io.locks import taking_turns
from vlrepro.io.provenance import ROOT_VARIABLE, WORK_VARIABLE, nearest_dvc_root, repository_root
from vlrepro.paper.grid import Axes, Trial, trials
from vlrepro.paper.origin import git_state
from vlrepro.paper.runs import FAILED, FINISHED, PENDING, SWEEPS, Run
from vlrepro.paper.scratch import Scratch
from vlrepro.pipeline.family import Family
from vlrepro.tracking.sweeps import SweepRun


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
    with taking_turns(SWEEPS / ".lock", "sweeping"):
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
