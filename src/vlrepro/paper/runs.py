"""A finished pipeline run as a report needs it, and the folder in which a sweep keeps its runs."""

import json
import shutil
from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from importlib.metadata import distributions
from pathlib import Path
from typing import Any, Self

from vlrepro.config.migrations import migrated_flat
from vlrepro.errors import UserError
from vlrepro.io.files import hash_file, hash_value, read_manifest, write_manifest
from vlrepro.io.git import git
from vlrepro.io.layout import MODELS, PREPARED, REPORTS
from vlrepro.io.provenance import describe_machine, git_commit, nearest_dvc_root
from vlrepro.pipeline.record import Record
from vlrepro.pipeline.reports import TALLIES, read_metrics
from vlrepro.plotting.curves import Curves, read_all_curves
from vlrepro.tracking.runs import stage_histories

SWEEPS = Path("work", "sweeps")
FINISHED, FAILED, PENDING = "finished", "failed", "not run"


def histories(record: Record, family: str) -> dict[str, dict[str, Any]]:
    """Where, with what and for how long each stage ran, from MLflow and from `setups.jsonl`."""
    wanted = {stage.name: record.deciding_params(stage) for stage in record.stages}
    manifests = record.project.glob("data/*/manifest.json")
    found = stage_histories(family, wanted, {m.parent.name: hash_file(m) for m in manifests})
    for stage in record.stages:
        if setup := record.setup_of(stage):
            logged = found.get(stage.name, dict.fromkeys(["mlflow_run", "commit", "seconds"]))
            found[stage.name] = logged | {
                "machine": describe_machine(setup.machine),
                "packages": setup.packages,
                "resumed_across": "; ".join(setup.resumed_across) or None,
            }
    return found


@dataclass(frozen=True)
class Run:
    name: str
    reports: Path
    about: dict[str, Any]  # its entry in a manifest

    @classmethod
    def recorded(cls, name: str, project: Path, family: str) -> Self:
        record, config = Record.read(project), MODELS / "config.json"
        outputs = {path: md5 for stage in record.stages for path, md5 in stage.results.items()}
        record.require_as_recorded(p for p in outputs if p.startswith((f"{REPORTS}/", str(config))))
        record.require_one_run()
        model = json.loads((project / config).read_bytes())
        about = {
            "params": record.params,
            "metrics": read_metrics(project / REPORTS),
            "data_credit": model.get("data_credit"),
            "data_tallies": model.get(TALLIES, {}),
            "starting_weights": model.get("starting_weights", {}),
            "source_sha256": hash_value(record.code),
            "data_md5": {path: md5 for path, md5 in outputs.items() if path.startswith("data/")},
            "outputs_md5": {p: md5 for p, md5 in outputs.items() if not p.startswith("data/")},
            "stages": histories(record, family),
        }
        return cls(name, project / REPORTS, about)

    def kept(self, folder: Path) -> Self:
        shutil.rmtree(folder, ignore_errors=True)
        shutil.copytree(self.reports, folder / REPORTS, copy_function=shutil.copyfile)
        write_manifest(folder / "run.json", self.about)
        return self.read(folder)

    @classmethod
    def read(cls, folder: Path) -> Self:
        about = read_manifest(folder / "run.json", "Run the sweep again; DVC has its results.")
        del about["format_version"]
        about["params"] = migrated_flat(about["params"])
        return cls(folder.name, folder / REPORTS, about)

    @property
    def curves(self) -> dict[str, Curves]:
        folders = (Path(path) for path in self.about["outputs_md5"])
        return read_all_curves(self.reports, [p.name for p in folders if p.parent.name == "plots"])

    @property
    def params(self) -> dict[str, Any]:
        return self.about["params"]

    @property
    def metrics(self) -> dict[str, Any]:
        return self.about["metrics"]


@dataclass(frozen=True)
class Study:
    """One run, or a sweep's."""

    family: str
    runs: list[Run]
    origin: dict[str, Any]  # the commit and, of a sweep, its name, command and every planned run

    @property
    def unfinished(self) -> list[dict[str, Any]]:
        return [run for run in self.origin.get("planned", []) if run["status"] != FINISHED]

    @classmethod
    def of_sweep(cls, folder: Path) -> Self:
        origin = read_manifest(folder / "sweep.json", "Run `vlrepro sweep` first.")
        names = [run["name"] for run in origin["planned"] if run["status"] == FINISHED]
        if not names:
            raise UserError(
                f"No run of {folder.name} has finished. Run it again: {origin['command']}"
            )
        del origin["format_version"]
        return cls(origin.pop("family"), [Run.read(folder / name) for name in names], origin)


def latest_sweep() -> Path | None:
    """The path of its `sweep.json`."""
    return max(SWEEPS.glob("*/sweep.json"), key=lambda path: path.stat().st_mtime_ns, default=None)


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
