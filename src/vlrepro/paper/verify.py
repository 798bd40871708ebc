"""Runs the pipeline again in a stand-in without a cache, and compares it with the record."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from vlrepro.config.schema import flatten
from vlrepro.errors import UserError, say, some_of, suggest
from vlrepro.io.files import hash_files, write_text
from vlrepro.io.layout import LINKS, MODELS, RAW, REPORTS
from vlrepro.io.provenance import DECIDE_RESULTS
from vlrepro.paper.runs import histories
from vlrepro.paper.scratch import Scratch
from vlrepro.pipeline.changes import edits
from vlrepro.pipeline.family import EVALUATE, FINGERPRINT, Family
from vlrepro.pipeline.record import METRICS, Record, RecordedStage, dvc_hash, locked_stages
from vlrepro.pipeline.reports import read_metrics
from vlrepro.tracking.history import stage_histories

IDENTICAL, WITHIN, DIFFERENT = "identical", "within tolerance", "different"
FROZEN = "frozen, not checked"
_AFTER_TRAINING, _FROM_WEIGHTS = 0.05, 0.01  # the tolerances on another set-up
_UNSET = ("DVC_ROOT", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME")


@dataclass(frozen=True)
class Finding:
    stage: str
    verdict: str
    details: Sequence[str] = ()


def moved_metrics(
    recorded: Mapping[str, Any], found: Mapping[str, Any], tolerance: float, scale: float
) -> Iterator[str]:
    """A score may move by `tolerance` times its size, or `scale` if more. No count may."""
    before, after = flatten(recorded), flatten(found)
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, "absent"), after.get(name, "absent")
        if isinstance(old, float) and isinstance(new, float):
            if abs(old - new) <= tolerance * max(abs(old), abs(new), scale):
                continue
        elif old == new:
            continue
        yield f"{name} is recorded as {old}, and came out as {new}"


def _stages_from(record: Record, start: str | None) -> list[RecordedStage]:
    names = [stage.name for stage in record.stages]
    starts = [n for n, name in enumerate(names) if start in (None, name, name.partition("@")[0])]
    starts = [0] if start == FINGERPRINT else starts
    if not starts:
        raise UserError(f"--from {start}: there is no such stage. {suggest(str(start), names)}")
    asked = record.stages[starts[0] :]
    frozen = [stage.name for stage in asked if stage.is_frozen]
    if EVALUATE in frozen or len(frozen) == len(asked):
        name = EVALUATE if EVALUATE in frozen else frozen[0]
        raise UserError(
            f"dvc.yaml: {name} is frozen, so its results cannot be checked. "
            f"Run `dvc unfreeze {name}`."
        )
    return asked


def _lend(path: Path, target: Path) -> None:
    """Data by a link. The rest is copied, since MLflow refuses to log a model with links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    target.unlink(missing_ok=True)
    if path.parts[0] == "data":
        target.symlink_to(path.resolve())
    elif path.is_dir():
        shutil.copytree(path, target)
    else:
        shutil.copyfile(path, target)


def _lend_inputs(record: Record, rerun: Sequence[RecordedStage], scratch: Scratch) -> list[Finding]:
    """Lends what the stages before `rerun` made. Finds those outputs that have been changed."""
    findings = []
    for stage in (each for each in record.stages if each not in rerun):
        needed = [p for p in stage.results if any(stage.feeds(later, p) for later in rerun)]
        record.require_as_recorded(path for path in needed if not Path(path).exists())
        if changed := [path for path in needed if dvc_hash(Path(path)) != stage.outputs[path]]:
            findings.append(Finding(stage.name, DIFFERENT, _edited(changed)))
        for path in needed:
            _lend(Path(path), scratch.project / path)
    return findings


def _edited(paths: Sequence[str]) -> list[str]:
    return [f"the project's {path} is not what dvc.lock records" for path in paths]


def _other_files(path: str, scratch: Scratch) -> str:
    sides = hash_files(Path(path)), hash_files(scratch.project / path)
    names = sorted({name for name, _ in sides[0].items() ^ sides[1].items()})
    return f"{path} has other bytes" + (f", in {some_of(names, 3)}" if names and sides[0] else "")


def _compare(stage: RecordedStage, scratch: Scratch, tolerance: float, scale: float) -> Finding:
    """With a `tolerance` of 0, only the same bytes pass."""
    wanted = stage.results
    edited = [path for path, md5 in wanted.items() if dvc_hash(Path(path)) not in (md5, None)]
    other = [path for path, md5 in wanted.items() if dvc_hash(scratch.project / path) != md5]
    details = [*_edited(edited), *(_other_files(path, scratch) for path in other)]
    if not details:
        return Finding(stage.name, IDENTICAL)
    faults = []
    if METRICS in (*edited, *other):
        faults = [f"{METRICS} cannot be read; `dvc pull` fetches it"]
        with suppress(ValueError):
            if recorded := read_metrics(REPORTS):
                found = read_metrics(scratch.project / REPORTS)
                faults = list(moved_metrics(recorded, found, tolerance, scale))
    is_close = tolerance and not edited and not faults
    return Finding(stage.name, WITHIN if is_close else DIFFERENT, [*details, *faults])


def _set_up(history: Mapping[str, Any]) -> str:
    packages = (f"{name} {(history['packages'] or {}).get(name)}" for name in DECIDE_RESULTS)
    return ", ".join([str(history["machine"]), *packages])


def _default_tolerance(record: Record, scratch: Scratch, family: Family, trains: bool) -> float:
    then = {name: run for name, run in histories(record, family.name).items() if run["machine"]}
    if not then:
        say("MLflow does not know this run's hardware. If it was other, give --tolerance 0.05.")
    again = stage_histories(family.name, {name: {} for name in then}, {}, scratch.dvc_root)
    for name, now in again.items():
        if departures := then[name]["resumed_across"]:
            say(f"{name} was resumed across changes, so the tolerance is {_AFTER_TRAINING}.")
            say(f"  They were: {departures}")
            return _AFTER_TRAINING
        if _set_up(then[name]) != _set_up(now):
            tolerance = _AFTER_TRAINING if trains else _FROM_WEIGHTS
            say(f"This is another set-up, so the tolerance is {tolerance}.")
            say(f"  Then: {_set_up(then[name])}\n  Now:  {_set_up(now)}")
            return tolerance
    return 0


def _changed_links(record: Record, rerun: Sequence[RecordedStage], scratch: Scratch) -> list[str]:
    """Also behind `data/raw`, where that only stands for files which are read in place."""
    feeding = [stage for stage in record.stages if any(stage.feeds(later) for later in rerun)]
    feeding = [stage for stage in feeding if str(RAW) in stage.outputs and not stage.is_frozen]
    then = {path: digest for stage in (*feeding, *rerun) for path, digest in stage.inputs.items()}
    links = (path for path in then if Path(path).parent == LINKS)
    return [path for path in links if dvc_hash(scratch.project / path) != then[path]]


def _makes_weights(stage: RecordedStage) -> bool:
    return stage.name != EVALUATE and any(Path(p).is_relative_to(MODELS) for p in stage.outputs)


def _rerun(
    record: Record, family: Family, start: str | None, tolerance: float | None
) -> list[Finding]:
    asked, failure, scale = _stages_from(record, start), [], family.card.scale
    stages = [stage for stage in asked if not stage.is_frozen]
    with tempfile.TemporaryDirectory(prefix="vlrepro-verify-") as place:
        scratch = Scratch.make(Path(place).resolve(), dict.fromkeys(_UNSET))
        settings = "[core]\n    no_scm = true\n    check_update = false\n"
        write_text(scratch.dvc_root / ".dvc" / "config", settings)
        findings = _lend_inputs(record, stages, scratch)
        names = [FINGERPRINT, *(stage.name for stage in stages)]
        if error := scratch.dvc("repro", "--single-item", "--no-commit", "--force", *names):
            done = locked_stages(scratch.project)
            if FINGERPRINT not in done:
                raise UserError(error)
            failed = next(stage for stage in stages if stage.name not in done)
            failure = [Finding(failed.name, DIFFERENT, [f"it failed: {error}"])]
            stages = stages[: stages.index(failed)]
        if links := _changed_links(record, stages, scratch):
            say(f"Warning: the data or model behind {some_of(links)} is not the recorded run's.")
            tolerance = 0
        if tolerance is None:
            tolerance = _default_tolerance(
                record, scratch, family, any(map(_makes_weights, stages))
            )
        findings += [
            _compare(stage, scratch, tolerance, scale) for stage in stages if stage.results
        ]
    return [
        *(Finding(stage.name, FROZEN) for stage in asked if stage.is_frozen),
        *findings,
        *failure,
    ]


def verify(family: Family, start: str | None, tolerance: float | None) -> list[Finding]:
    record = Record.read(Path())
    for change in (changes := edits(record))[:5]:
        say(f"Warning: {change}.")
    # A tolerance is for other hardware, and never for other code, params or data.
    findings = _rerun(record, family, start, 0 if changes else tolerance)
    verdicts = {finding.stage: finding.verdict for finding in findings}
    has_new_weights = any(
        verdicts.get(s.name) == WITHIN for s in record.stages if _makes_weights(s)
    )
    if has_new_weights and DIFFERENT not in verdicts.values():
        say("The new weights are not the recorded ones, so those are scored as well.")
        again = _rerun(record, family, EVALUATE, _FROM_WEIGHTS if tolerance is None else tolerance)
        findings += [replace(one, stage=f"{one.stage}, from the recorded weights") for one in again]
    return findings
