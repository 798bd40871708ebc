"""Runs the pipeline again in a stand-in without a cache, and compares it with the record."""

import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, say, some_of, suggest
from vlrepro.files import hash_file, write_text
from vlrepro.paper.record import METRICS, Record, Stage, dvc_hash
from vlrepro.paper.runs import histories
from vlrepro.paper.scratch import Scratch
from vlrepro.provenance import WORK_VARIABLE
from vlrepro.reports import read_metrics
from vlrepro.schema import flatten
from vlrepro.stages import REPORTS
from vlrepro.tracking.history import stage_histories

IDENTICAL, WITHIN, DIFFERENT = "identical", "within tolerance", "different"
TOLERANCE = 0.05
_UNSET = ("DVC_ROOT", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", WORK_VARIABLE)


@dataclass(frozen=True)
class Finding:
    stage: str
    verdict: str
    details: Sequence[str] = ()


def moved_metrics(
    recorded: Mapping[str, Any], found: Mapping[str, Any], tolerance: float
) -> Iterator[str]:
    """A score may move by `tolerance` times its size, or times 1 if it is smaller. No count may."""
    before, after = flatten(recorded), flatten(found)
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, "absent"), after.get(name, "absent")
        if isinstance(old, float) and isinstance(new, float):
            if abs(old - new) <= tolerance * max(abs(old), abs(new), 1):
                continue
        elif old == new:
            continue
        yield f"{name} is recorded as {old}, and came out as {new}"


def _stages_from(record: Record, start: str | None) -> list[Stage]:
    names = [stage.name for stage in record.stages]
    starts = [n for n, name in enumerate(names) if start in (None, name, name.partition("@")[0])]
    if not starts:
        raise UserError(f"--from {start}: there is no such stage. {suggest(str(start), names)}")
    return [stage for stage in record.stages[starts[0] :] if not stage.is_frozen]


def _lend_inputs(record: Record, rerun: Sequence[Stage], scratch: Scratch) -> list[Finding]:
    """Links what the stages before `rerun` made. Finds those outputs that have been changed."""
    findings = []
    for stage in (own for own in record.stages if own not in rerun):
        needed = [p for p in stage.results if any(stage.feeds(later, p) for later in rerun)]
        record.require_as_recorded(path for path in needed if not Path(path).exists())
        if changed := [path for path in needed if dvc_hash(Path(path)) != stage.outputs[path]]:
            findings.append(Finding(stage.name, DIFFERENT, _edited(changed)))
        for path in needed:
            (scratch.project / path).parent.mkdir(parents=True, exist_ok=True)
            (scratch.project / path).symlink_to(Path(path).resolve())
    return findings


def _edited(paths: Sequence[str]) -> list[str]:
    return [f"the project's {path} is not what dvc.lock records" for path in paths]


def _other_files(path: str, scratch: Scratch) -> str:
    sides = [
        {
            own.relative_to(root).as_posix(): hash_file(own)
            for own in root.rglob("*")
            if own.is_file()
        }
        for root in (Path(path), scratch.project / path)
    ]
    names = sorted({name for name, _ in sides[0].items() ^ sides[1].items()})
    return f"{path} has other bytes" + (f", in {some_of(names, 3)}" if names and sides[0] else "")


def _compare(stage: Stage, scratch: Scratch, tolerance: float | None) -> Finding:
    """Without a `tolerance`, only the same bytes pass."""
    wanted = stage.results
    edited = [path for path, own in wanted.items() if dvc_hash(Path(path)) not in (own, None)]
    other = [path for path, own in wanted.items() if dvc_hash(scratch.project / path) != own]
    details = [*_edited(edited), *(_other_files(path, scratch) for path in other)]
    faults = []
    if METRICS in (*edited, *other):
        try:
            recorded = read_metrics(REPORTS)
        except ValueError:
            recorded = {}
        faults = list(
            moved_metrics(recorded, read_metrics(scratch.project / REPORTS), tolerance or 0)
        )
        faults = faults if recorded else [f"{METRICS} cannot be read; `dvc pull` fetches it"]
    if not details:
        return Finding(stage.name, IDENTICAL)
    changed = [
        path
        for path, own in stage.inputs.items()
        if path.endswith(".py") and dvc_hash(Path(path)) != own
    ]
    if changed:
        faults.append(f"its source has changed since the run: {some_of(changed, 3)}")
    is_close = tolerance is not None and not edited and not faults
    return Finding(stage.name, WITHIN if is_close else DIFFERENT, [*details, *faults])


def _changed_machine(record: Record, scratch: Scratch, family: str) -> str | None:
    """None also if MLflow does not know what the run was made on."""
    then = histories(record, family)
    now = stage_histories(family, {name: {} for name in then}, {}, scratch.dvc_root)
    for name in now:
        for key in ("machine", "packages"):
            if then[name][key] and then[name][key] != now[name][key]:
                return f"{name} was run with {then[name][key]}, and now with {now[name][key]}"
    return None


def _rerun(
    record: Record, family: str, start: str | None, tolerance: float | None
) -> tuple[list[Finding], float | None]:
    stages, failure = _stages_from(record, start), []
    with tempfile.TemporaryDirectory(prefix="vlrepro-verify-") as place:
        scratch = Scratch.make(Path(place).resolve(), dict.fromkeys(_UNSET))
        settings = "[core]\n    no_scm = true\n    check_update = false\n"
        write_text(scratch.dvc_root / ".dvc" / "config", settings)
        findings = _lend_inputs(record, stages, scratch)
        for number, stage in enumerate(stages):
            if error := scratch.dvc("repro", "--single-item", "--no-commit", "--force", stage.name):
                failure = [Finding(stage.name, DIFFERENT, [f"it failed: {error}"])]
                stages = stages[:number]
                break
        if tolerance is None and (change := _changed_machine(record, scratch, family)):
            say(f"This is another set-up, so the metrics may move by {TOLERANCE}: {change}.")
            tolerance = TOLERANCE
        findings += [_compare(stage, scratch, tolerance) for stage in stages if stage.results]
    return findings + failure, tolerance


def verify(family: str, start: str | None, tolerance: float | None) -> list[Finding]:
    record = Record.read(Path())
    record.require_current_params()
    findings, tolerance = _rerun(record, family, start, tolerance)
    verdicts = {finding.stage: finding.verdict for finding in findings}
    is_trained_anew = any(v == WITHIN and s.startswith("train") for s, v in verdicts.items())
    if is_trained_anew and DIFFERENT not in verdicts.values():
        say("The new weights are not the recorded ones, so those are scored as well.")
        again, _ = _rerun(record, family, "evaluate", tolerance)
        findings += [
            Finding(f"{f.stage}, from the recorded weights", f.verdict, f.details) for f in again
        ]
    return findings
