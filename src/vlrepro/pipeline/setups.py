"""`setups.jsonl`: the machine and the installed packages that each stage ran with.

It belongs in git and is no output, since equal runs on two machines must have equal outputs. A line
is found by its stage's fingerprint, so it is still there when DVC restores that run from its cache.
"""

import os
import platform
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError
from vlrepro.io.files import hash_file, json_lines, write_text
from vlrepro.io.layout import SETUPS
from vlrepro.io.provenance import DECIDE_RESULTS, installed_versions, machine_facts
from vlrepro.io.textfiles import read_json_lines
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.family import Call, P
from vlrepro.pipeline.fingerprints import Fingerprints, distributions, fingerprint_file

AFFECTS_RESULTS = False


@dataclass(frozen=True)
class Setup:
    stage: str
    fingerprint: str  # the MD5 of its file, as dvc.lock has it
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


def read_setups(project: Path) -> dict[tuple[str, str], Setup]:
    """By stage and fingerprint."""
    setups = {}
    for number, line in read_json_lines(path) if (path := project / SETUPS).is_file() else []:
        try:
            setups[line["stage"], line["fingerprint"]] = Setup(**line)
        except (KeyError, TypeError):
            raise UserError(f"{path}, line {number} is damaged. Restore it from git.") from None
    return setups


def record_setup(call: Call[P], resumed_across: Sequence[str]) -> None:
    """Call it in the process that did the work, when that is done."""
    if "DVC_STAGE" not in os.environ:
        return
    code, _ = Fingerprints(call.family, call.params, Source()).inputs(call.stage)
    names = distributions(code.packages) | {*DECIDE_RESULTS}
    setup = Setup(
        stage=call.stage.name,
        fingerprint=hash_file(fingerprint_file(call.stage.name), "md5"),
        machine=machine_facts(),
        packages={"python": platform.python_version(), **installed_versions(sorted(names))},
        resumed_across=resumed_across,
    )
    setups = read_setups(Path()) | {(setup.stage, setup.fingerprint): setup}
    write_text(SETUPS, json_lines(map(asdict, setups.values())))
