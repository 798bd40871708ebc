"""`setups.jsonl`: the machine and the installed packages that each stage ran with.

It belongs in git and is no output, since equal runs on two machines must have equal outputs. A line
is found by its stage's inputs, so it is still there when DVC restores that run from its cache.
"""

import os
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError
from vlrepro.io.files import hash_value, json_lines, write_text
from vlrepro.io.layout import FINGERPRINTS, LINKS, SETUPS
from vlrepro.io.provenance import DECIDE_RESULTS, installed_versions, machine_facts
from vlrepro.io.textfiles import read_json_lines
from vlrepro.pipeline.code import running_source
from vlrepro.pipeline.definition import dependencies_of
from vlrepro.pipeline.family import Call, P, overlap
from vlrepro.pipeline.fingerprints import Fingerprints, distributions, fingerprint_file
from vlrepro.pipeline.lock import dvc_hash, hashes_of, locked_outputs

AFFECTS_RESULTS = False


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
