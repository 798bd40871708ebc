"""The manifest: what a study was made from, on what, and at what cost."""

from importlib.metadata import distributions
from pathlib import Path
from typing import Any

from vlrepro.io.git import git
from vlrepro.io.layout import PREPARED
from vlrepro.io.provenance import git_commit, nearest_dvc_root
from vlrepro.paper.runs import Run, Study


def git_state() -> dict[str, Any]:
    """Every changed file that git tracks, and the new ones that the pipeline reads."""
    here, root = Path.cwd(), nearest_dvc_root()
    files = ["dvc.yaml", "dvc.lock", "params.yaml", root / "src", root / "requirements.txt"]
    status = "status", "--porcelain", "-z", "--no-renames"
    tracked = git(here, *status, "--untracked-files=no", check=False)
    new = git(here, *status, "--untracked-files=all", "--", *map(str, files), check=False)
    names = {line[3:] for line in f"{tracked}{new}".split("\0") if line}
    return {"commit": git_commit(), "uncommitted": sorted(names)}


def _distinct(values: Any) -> list[Any]:
    found = [value for value in values if value]
    return [value for number, value in enumerate(found) if value not in found[:number]]


def _usual_stages(run: Run) -> set[str]:
    return {"evaluate", *["preprocess"] * (str(PREPARED) in run.about["data_md5"])}


def manifest(study: Study) -> dict[str, Any]:
    """A stage that several runs share is counted once."""
    each = [stage for run in study.runs for stage in run.about["stages"].values()]
    stages = list({stage["mlflow_run"]: stage for stage in each}.values())
    seconds = [stage["seconds"] for stage in stages if stage["seconds"] is not None]
    unrecorded = sum(not _usual_stages(run) <= run.about["stages"].keys() for run in study.runs)
    machines = _distinct(stage["machine"] for stage in stages)  # a stage without torch says less
    installed = {each.name.lower(): each.version for each in distributions() if each.name}
    return {
        "family": study.family,
        **study.origin,
        "hardware": [m for m in machines if not any(o.startswith(f"{m},") for o in machines)],
        "packages": _distinct(stage["packages"] for stage in stages),
        "resumed_across": _distinct(stage.get("resumed_across") for stage in stages),
        "compute": {
            "seconds": round(sum(seconds)) if seconds else None,
            "stages_run": len(stages),
            "runs_with_gaps_in_mlflow": unrecorded,
        },
        "runs": {run.name: run.about for run in study.runs},
        "installed_when_reported": dict(sorted(installed.items())),
    }
