"""The manifest: what a study was made from, on what, and at what cost."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from vlrepro.io.git import git
from vlrepro.io.layout import PREPARED
from vlrepro.io.provenance import git_commit, nearest_dvc_root
from vlrepro.paper.runs import Run, Study


def git_state() -> dict[str, Any]:
    """The changed files of the project that git tracks, and new ones that the pipeline reads."""
    here, root = Path.cwd(), nearest_dvc_root()
    files = ["dvc.yaml", "dvc.lock", "params.yaml", root / "src", root / "requirements.txt"]
    status = "status", "--porcelain", "-z", "--no-renames"
    tracked = git(here, *status, "--untracked-files=no", "--", root, check=False)
    new = git(here, *status, "--untracked-files=all", "--", *map(str, files), check=False)
    names = {line[3:] for line in f"{tracked}{new}".split("\0") if line}
    return {"commit": git_commit(), "uncommitted": sorted(names)}


def _distinct(values: Any) -> list[Any]:
    found = [value for value in values if value]
    return [value for number, value in enumerate(found) if value not in found[:number]]


def _has_gaps_in_mlflow(run: Run) -> bool:
    usual = {"evaluate", *["preprocess"] * (str(PREPARED) in run.about["data_md5"])}
    return not usual <= {name for name, each in run.about["stages"].items() if each["mlflow_run"]}


def _versions(stages: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    """Of each package, every version with which a stage ran."""
    seen = defaultdict(list)
    for name, version in _distinct(p for s in stages for p in (s["packages"] or {}).items()):
        seen[name].append(version)
    return {name: " and ".join(versions) for name, versions in sorted(seen.items())}


def manifest(study: Study) -> dict[str, Any]:
    """A stage that several runs share is counted once."""
    each = [stage for run in study.runs for stage in run.about["stages"].values()]
    logged = {stage["mlflow_run"]: stage for stage in each if stage["mlflow_run"]}.values()
    seconds = [stage["seconds"] for stage in logged if stage["seconds"] is not None]
    machines = _distinct(stage["machine"] for stage in each)  # a stage without torch says less
    installed = {each.name.lower(): each.version for each in distributions() if each.name}
    return {
        "family": study.family,
        **study.origin,
        "hardware": [m for m in machines if not any(o.startswith(f"{m},") for o in machines)],
        "packages": _distinct([_versions(each)]),
        "resumed_across": _distinct(stage.get("resumed_across") for stage in each),
        "compute": {
            "seconds": round(sum(seconds)) if seconds else None,
            "stages_run": len(logged),
            "runs_with_gaps_in_mlflow": sum(map(_has_gaps_in_mlflow, study.runs)),
        },
        "runs": {run.name: run.about for run in study.runs},
        "installed_when_reported": dict(sorted(installed.items())),
    }
