"""What DVC has recorded of a project's last run, in `dvc.lock`."""

import hashlib
import json
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field
from functools import reduce
from pathlib import Path
from typing import Any, Self

from dvc.fs import localfs
from dvc.ignore import DvcIgnoreFilter

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import flatten
from vlrepro.errors import UserError
from vlrepro.io.files import read_manifest
from vlrepro.io.layout import LINKS, MODEL_CODE
from vlrepro.io.provenance import nearest_dvc_root
from vlrepro.pipeline.code import Source, files_of
from vlrepro.pipeline.family import FINGERPRINT, overlap
from vlrepro.pipeline.fingerprints import fingerprint_file

METRICS, _CURVES = "reports/metrics.json", "reports/plots"


def _md5(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, lambda: hashlib.md5(usedforsecurity=False)).hexdigest()


def dvc_hash(path: Path) -> str | None:
    """As DVC writes it. `dvc status` would hide an edit behind "not in cache"."""
    if not path.is_dir():
        return _md5(path) if path.is_file() else None
    rules = DvcIgnoreFilter(localfs, str(nearest_dvc_root(path)))
    files = (p for p in path.rglob("*") if p.is_file() and not rules.is_ignored_file(str(p)))
    names = sorted(file.relative_to(path).as_posix() for file in files)
    listing = json.dumps([{"md5": _md5(path / name), "relpath": name} for name in names])
    return hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest() + ".dir"


def declared_stages(project: Path) -> dict[str, Any]:
    return read_yaml(project / "dvc.yaml").get("stages", {})


def locked_stages(project: Path) -> dict[str, Any]:
    path = project / "dvc.lock"
    return read_yaml(path).get("stages", {}) if path.is_file() else {}


def _hashes(entries: Iterable[Mapping[str, Any]]) -> dict[str, str]:
    return {entry["path"]: entry.get("md5", "") for entry in entries}


@dataclass(frozen=True)
class RecordedStage:
    name: str
    params: dict[str, Any]  # by dotted key
    inputs: dict[str, str]  # each path's hash
    outputs: dict[str, str]
    is_frozen: bool

    def feeds(self, other: "RecordedStage", output: str | None = None) -> bool:
        """With any of its outputs, or with the given one."""
        outputs = [output] if output else self.outputs
        return overlap(outputs, other.inputs)

    @property
    def results(self) -> dict[str, str]:
        """Not the links, which are this machine's, or a model's code, whose comments vary."""
        return {
            p: digest for p, digest in self.outputs.items() if Path(p) not in (LINKS, MODEL_CODE)
        }


def _params_of(stage: Mapping[str, Any]) -> dict[str, Any]:
    return flatten(stage.get("params", {}).get("params.yaml", {}))


def _expanded(
    name: str, stage: Mapping[str, Any], project: Path, locked: Collection[str]
) -> list[str]:
    if "matrix" in stage:  # only a user's own stages have one, and DVC has named them
        # Sorted, as the lock has them in the order that they happened to run in.
        return sorted(each for each in locked if each.startswith(f"{name}@")) or [name]
    items = stage.get("foreach")
    if isinstance(items, str):
        key, params = items.strip("${} "), read_yaml(project / "params.yaml")
        items = reduce(lambda section, part: (section or {}).get(part), key.split("."), params)
        if not isinstance(items, dict | list):
            raise UserError(f"params.yaml: {key} is missing, and dvc.yaml needs it. Restore it.")
    if isinstance(items, list) and any(isinstance(item, dict | list) for item in items):
        items = range(len(items))
    return [name] if items is None else [f"{name}@{item}" for item in items]


def _declared(project: Path, locked: Collection[str]) -> dict[str, bool]:
    """The stages in their order, and whether each is frozen. The lock also keeps removed ones."""
    stages: dict[str, bool] = {}
    for name, stage in declared_stages(project).items():
        names = _expanded(name, stage, project, locked)
        stages |= dict.fromkeys(names, bool(stage.get("do", stage).get("frozen")))
    return stages


@dataclass(frozen=True)
class Record:
    project: Path
    stages: list[RecordedStage]
    all_params: dict[str, Any] = field(default_factory=dict)  # as the first stage saw them

    @classmethod
    def read(cls, project: Path) -> Self:
        path, stages = project / "dvc.lock", []
        locked = locked_stages(project)
        declared = _declared(project, locked)
        declared.pop(FINGERPRINT, None)
        for name, is_frozen in declared.items():
            if name not in locked:
                raise UserError(f"{path} has no record of the stage {name}. Run `dvc repro` first.")
            entry = locked[name]
            params = _params_of(entry)
            files = (_hashes(entry.get(key, [])) for key in ("deps", "outs"))
            stages.append(RecordedStage(name, params, next(files), next(files), is_frozen))
        return cls(project, stages, _params_of(locked.get(FINGERPRINT, {})))

    @property
    def params(self) -> dict[str, Any]:
        """Those that the results came from, whatever `params.yaml` says now."""
        return dict(sorted((self.all_params | self._params(self.stages)).items()))

    @staticmethod
    def _params(stages: Iterable[RecordedStage]) -> dict[str, Any]:
        return {key: value for stage in stages for key, value in stage.params.items()}

    def deciding_params(self, stage: RecordedStage) -> dict[str, Any]:
        """Its own, and those of every stage that leads to it."""
        chain = [stage]
        for earlier in reversed(self.stages[: self.stages.index(stage)]):
            chain += [earlier] * any(map(earlier.feeds, chain))
        return self._params(chain)

    def require_one_run(self) -> None:
        """A run that failed or was stopped leaves new early stages beside old scores."""
        params, made = self.params, {p: h for s in self.stages for p, h in s.outputs.items()}
        for stage in (each for each in self.stages if not each.is_frozen):
            odd = [key for key, value in stage.params.items() if params[key] != value]
            odd += [path for path, md5 in stage.inputs.items() if made.get(path, md5) != md5]
            # These are only a part of an output, or several stages' outputs. They are small.
            for path in stage.inputs.keys() & {_CURVES, str(fingerprint_file(stage.name))}:
                odd += [path] * (dvc_hash(self.project / path) not in (None, stage.inputs[path]))
            if odd:
                raise UserError(
                    f"{self.project / 'dvc.lock'} mixes two runs: the stage {stage.name} had "
                    f"another {odd[0]} than the others. Finish the run with `dvc repro`."
                )

    def changes_since(self) -> list[str]:
        """How the params and the source now differ from those that were run."""
        now = flatten(read_yaml(self.project / "params.yaml"))
        changes = [
            f"{key} is {now.get(key)}, but the recorded run had {value}"
            for key, value in self.params.items()
            if now.get(key) != value
        ]
        source = Source(nearest_dvc_root(self.project) / "src")
        edited = files_of(unit for unit, digest in self.code.items() if source.hash(unit) != digest)
        return [*changes, *(f"{path} has been edited" for path in edited)]

    @property
    def code(self) -> dict[str, str]:
        """The hash of every unit of code that the stages could run."""
        files = (self.project / fingerprint_file(stage.name) for stage in self.stages)
        each = (read_manifest(file, "Run `dvc repro`.")["code"] for file in files if file.is_file())
        return {unit: digest for hashes in each for unit, digest in hashes.items()}

    def require_as_recorded(self, paths: Iterable[str]) -> None:
        made = {path: md5 for stage in self.stages for path, md5 in stage.outputs.items()}
        for path in paths:
            if (found := dvc_hash(self.project / path)) != made[path]:
                problem = "is missing" if found is None else "is not what dvc.lock records"
                raise UserError(
                    f"{self.project / path} {problem}. Restore it with `dvc checkout` or "
                    "`dvc pull`, or run `dvc repro`."
                )
