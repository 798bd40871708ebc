"""Reads what a project has recorded of its runs: `dvc.lock`, and `setups.jsonl` beside it.

The lock is read here because DVC itself is slow to import. `setups.jsonl` has the machine and the
installed packages that each stage ran with. It belongs in git and is no output, since equal runs on
two machines must have equal outputs. A line is found by its stage's inputs, so it is still there
when DVC restores that run from its cache.
"""

import hashlib
import json
import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from types import SimpleNamespace
from typing import Any, Self

from dvc.exceptions import DvcException
from dvc.fs import localfs
from dvc.parsing import DataResolver

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import flatten
from vlrepro.errors import UserError
from vlrepro.io.files import hash_file, hash_value, json_lines, read_manifest, write_text
from vlrepro.io.layout import FINGERPRINTS, LINKS, MODEL_CODE, SETUPS
from vlrepro.io.provenance import (
    DECIDE_RESULTS,
    installed_versions,
    machine_facts,
    nearest_dvc_root,
)
from vlrepro.io.textfiles import read_json_lines
from vlrepro.pipeline.code import running_source
from vlrepro.pipeline.dvc_yaml import dependencies_of
from vlrepro.pipeline.family import FINGERPRINT, Call, P, overlap
from vlrepro.pipeline.fingerprints import Fingerprints, distributions, fingerprint_file

AFFECTS_RESULTS = False


def _folder_hash(files: Mapping[str, str]) -> str:
    listing = json.dumps([{"md5": files[name], "relpath": name} for name in sorted(files)])
    return hashlib.md5(listing.encode(), usedforsecurity=False).hexdigest() + ".dir"


def dvc_hash(path: Path) -> str | None:
    """As DVC writes it. `dvc status` would hide an edit behind "not in cache"."""
    if not path.is_dir():
        return hash_file(path, "md5") if path.is_file() else None
    from dvc.fs import localfs
    from dvc.ignore import DvcIgnoreFilter

    rules = DvcIgnoreFilter(localfs, str(nearest_dvc_root(path)))
    files = (p for p in path.rglob("*") if p.is_file() and not rules.is_ignored_file(str(p)))
    return _folder_hash({p.relative_to(path).as_posix(): hash_file(p, "md5") for p in files})


def locked_stages(project: Path) -> dict[str, Any]:
    path = project / "dvc.lock"
    return read_yaml(path).get("stages", {}) if path.is_file() else {}


def hashes_of(entries: Iterable[Mapping[str, Any]], wdir: str = ".") -> dict[str, str]:
    """A push to a version-aware remote leaves a folder's `files` in place of its hash."""

    def digest(entry: Mapping[str, Any]) -> str:
        if "md5" in entry or "files" not in entry:
            return entry.get("md5", "")
        return _folder_hash({file["relpath"]: file["md5"] for file in entry["files"]})

    return {os.path.normpath(Path(wdir, entry["path"])): digest(entry) for entry in entries}


def locked_outputs(project: Path) -> list[dict[str, Any]]:
    return [out for stage in locked_stages(project).values() for out in stage.get("outs", [])]


def params_of(stage: Mapping[str, Any], wdir: str = ".") -> dict[str, Any]:
    """Those of the project's params.yaml, and not of a file of that name in the stage's folder."""
    files = {os.path.normpath(Path(wdir, name)): v for name, v in stage.get("params", {}).items()}
    return flatten(files.get("params.yaml", {}))


@dataclass(frozen=True)
class Setup:
    stage: str
    inputs: str  # their hash
    machine: Mapping[str, Any]
    packages: Mapping[str, str]
    resumed_across: Sequence[str]

    @property
    def gpu_kind(self) -> str:
        """Without its driver."""
        return self.machine.get("gpu", "").partition(",")[0]

    def differences(self, now: "Setup") -> list[str]:
        """What can make the two round differently. Cores count only through the threads."""
        old, new = ({**each.machine, **each.packages} for each in (self, now))
        names = (name for name in old | new if name != "cores" and old.get(name) != new.get(name))
        return [f"{name} {old.get(name, 'none')}, now {new.get(name, 'none')}" for name in names]


def hash_inputs(
    deps: Iterable[str], made: Mapping[str, str], hash_of: Callable[[str], str | None]
) -> str:
    """Hash a stage's `deps`, alike while it runs and from dvc.lock afterwards.

    One that other stages have `made` counts by their hashes, so no large folder is read. The links
    are left out, since they differ between machines.
    """
    hashes: dict[str, str | None] = {}
    for dep in (os.path.normpath(dep) for dep in deps if not overlap([dep], [str(LINKS)])):
        parts = {out: md5 for out, md5 in made.items() if overlap([out], [dep])}
        hashes |= parts if parts and Path(dep).parent != FINGERPRINTS else {dep: hash_of(dep)}
    return hash_value(hashes)[:16]


def read_setups(project: Path) -> dict[tuple[str, str], Setup]:
    """By stage and inputs."""
    setups = {}
    for number, line in read_json_lines(path) if (path := project / SETUPS).is_file() else []:
        try:
            setups[line["stage"], line["inputs"]] = Setup(**line)
        except (KeyError, TypeError):
            raise UserError(f"{path}, line {number} is damaged. Restore it from git.") from None
    return setups


def record_setup(call: Call[P], resumed_across: Sequence[str]) -> None:
    """Call it in the process that did the work, when that is done."""
    if "DVC_STAGE" not in os.environ:
        return
    code, _ = Fingerprints(call.family, call.params, running_source()).inputs(call.stage)
    names = distributions(code.packages) | {*DECIDE_RESULTS}
    deps = [str(fingerprint_file(call.stage.name)), *dependencies_of(call.stage)]
    setup = Setup(
        stage=call.stage.name,
        inputs=hash_inputs(deps, hashes_of(locked_outputs(Path())), lambda p: dvc_hash(Path(p))),
        machine=machine_facts(),
        packages={"python": platform.python_version(), **installed_versions(sorted(names))},
        resumed_across=resumed_across,
    )
    setups = read_setups(Path()) | {(setup.stage, setup.inputs): setup}
    write_text(SETUPS, json_lines(map(asdict, setups.values())))


METRICS, _CURVES = "reports/metrics.json", "reports/plots"


def remembered_hashes(root: Path, paths: Sequence[Path]) -> dict[Path, str | None]:
    """For data that may be large: DVC reads only the files that it has not seen."""
    if not (paths and (root / ".dvc").is_dir()):
        return {path: dvc_hash(path) for path in paths}
    from dvc.dependency import Dependency
    from dvc.repo import Repo

    with Repo(str(root), config={"core": {"no_scm": True}}) as repo:  # a copy may lack .git
        return {p: Dependency(None, str(p.absolute()), repo=repo).get_hash().value for p in paths}


def declared_stages(project: Path) -> dict[str, Any]:
    """In their order, as DVC unfolds them from `foreach`, `matrix` and `vars`."""
    path, repo = project / "dvc.yaml", SimpleNamespace(fs=localfs, config={})
    read_yaml(project / "params.yaml")  # first, since DVC's error would not say how to mend it
    try:
        return DataResolver(repo, str(project.absolute()), read_yaml(path)).resolve()["stages"]
    except DvcException as error:
        cause = " ".join(str(error).split())
        raise UserError(f"{path} does not fit params.yaml ({cause}). Restore the key.") from None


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


@dataclass(frozen=True)
class Record:
    project: Path
    stages: list[RecordedStage]
    all_params: dict[str, Any] = field(default_factory=dict)  # as the first stage saw them

    @classmethod
    def read(cls, project: Path) -> Self:
        path, stages = project / "dvc.lock", []
        locked = locked_stages(project)
        declared = declared_stages(project)  # the lock also keeps removed ones
        declared.pop(FINGERPRINT, None)
        for name, stage in declared.items():
            if name not in locked:
                raise UserError(f"{path} has no record of the stage {name}. Run `dvc repro` first.")
            entry, wdir = locked[name], stage.get("wdir", ".")
            inputs, outputs = (hashes_of(entry.get(key, []), wdir) for key in ("deps", "outs"))
            params, is_frozen = params_of(entry, wdir), bool(stage.get("frozen"))
            stages.append(RecordedStage(name, params, inputs, outputs, is_frozen))
        return cls(project, stages, params_of(locked.get(FINGERPRINT, {})))

    @property
    def params(self) -> dict[str, Any]:
        """Those that the results came from, whatever `params.yaml` says now."""
        # A key that DVC watches only through fingerprints may be newer than the first stage.
        recorded = (s for s in self.stages if self._has_its_fingerprint(s))
        files = (self.project / fingerprint_file(stage.name) for stage in recorded)
        watched = {k: v for file in files for k, v in read_manifest(file, "")["params"].items()}
        first = {key: watched.get(key, value) for key, value in self.all_params.items()}
        frozen = self._params(stage for stage in self.stages if stage.is_frozen)
        return dict(sorted((first | self._params(self.stages) | frozen).items()))

    def _has_its_fingerprint(self, stage: RecordedStage) -> bool:
        path = fingerprint_file(stage.name)
        return dvc_hash(self.project / path) == stage.inputs.get(str(path), "")

    @staticmethod
    def _params(stages: Iterable[RecordedStage]) -> dict[str, Any]:
        return {key: value for stage in stages for key, value in stage.params.items()}

    def deciding_params(self, stage: RecordedStage) -> dict[str, Any]:
        """Its own, and those of every stage that leads to it."""
        chain = [stage]
        for earlier in reversed(self.stages[: self.stages.index(stage)]):
            chain += [earlier] * any(map(earlier.feeds, chain))
        return self._params(chain)

    def odd_stage(self) -> str | None:
        """A run that failed or was stopped leaves new early stages beside old scores."""
        params = self._params(stage for stage in self.stages if not stage.is_frozen)
        made = {path: md5 for stage in self.stages for path, md5 in stage.outputs.items()}
        for stage in (each for each in self.stages if not each.is_frozen):
            odd = [key for key, value in stage.params.items() if params[key] != value]
            odd += [path for path, md5 in stage.inputs.items() if made.get(path, md5) != md5]
            # These are only a part of an output, or several stages' outputs. They are small.
            for path in stage.inputs.keys() & {_CURVES, str(fingerprint_file(stage.name))}:
                odd += [path] * (dvc_hash(self.project / path) not in (None, stage.inputs[path]))
            if odd:
                return f"the stage {stage.name} had another {odd[0]} than the others"
        return None

    def require_one_run(self) -> None:
        if odd := self.odd_stage():
            lock = self.project / "dvc.lock"
            raise UserError(f"{lock} mixes two runs: {odd}. Finish the run with `dvc repro`.")

    @cached_property
    def fingerprints(self) -> list[dict[str, Any]]:
        files = (self.project / fingerprint_file(stage.name) for stage in self.stages)
        return [read_manifest(file, "Run `dvc repro`.") for file in files if file.is_file()]

    @cached_property
    def _setups(self) -> dict[tuple[str, str], Setup]:
        return read_setups(self.project)

    @cached_property
    def _locked_outputs(self) -> dict[str, str]:
        return hashes_of(locked_outputs(self.project))

    def setup_of(self, stage: RecordedStage) -> Setup | None:
        inputs = hash_inputs(stage.inputs, self._locked_outputs, stage.inputs.get)
        return self._setups.get((stage.name, inputs))

    @property
    def code(self) -> dict[str, str]:
        """The hash of every unit of code that the stages could run."""
        return {unit: sha for each in self.fingerprints for unit, sha in each["code"].items()}

    def require_as_recorded(self, paths: Iterable[str]) -> None:
        made = {path: md5 for stage in self.stages for path, md5 in stage.outputs.items()}
        for path in paths:
            if (found := dvc_hash(self.project / path)) != made[path]:
                problem = "is missing" if found is None else "is not what dvc.lock records"
                raise UserError(
                    f"{self.project / path} {problem}. Restore it with `dvc checkout` or "
                    "`dvc pull`, or run `dvc repro`."
                )
