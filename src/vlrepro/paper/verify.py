"""Names what differs between a recorded result and a new one: scores, pixels and text."""

import json
import math
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageSequence

from vlrepro.config.schema import flatten
from vlrepro.errors import UserError, listed, say, some_of, suggest
from vlrepro.io.files import hash_files, write_text
from vlrepro.io.layout import LINKS, MODELS, RAW, REPORTS, SETUPS
from vlrepro.io.parallel import core_count
from vlrepro.io.provenance import VERIFY_VARIABLE
from vlrepro.paper.scratch import Scratch
from vlrepro.pipeline.changes import edits
from vlrepro.pipeline.family import EVALUATE, FINGERPRINT, Family
from vlrepro.pipeline.record import (
    METRICS,
    Record,
    RecordedStage,
    Setup,
    dvc_hash,
    locked_stages,
    read_setups,
)
from vlrepro.pipeline.reports import rounded

_DECIMAL = re.compile(rb"(-?\d+\.\d+(?:e[-+]?\d+)?)")
_PICTURES, _TEXTS = (".png", ".gif"), (".jsonl", ".csv", ".tsv", ".txt", ".md", ".html")


@dataclass(frozen=True)
class Allowance:
    """How far a result may move. No count and no word may."""

    rounding: bool = False  # as measured for the same weights on other threads or instructions
    share: float = 0  # of a score's size, or of `scale` if that is more
    scale: float = 1

    @property
    def levels(self) -> int:
        """Of 255, in any pixel."""
        return 1 if self.rounding else 0

    def admits(self, old: float, new: float) -> bool:
        size = max(abs(old), abs(new))
        last_digit = 10.0 ** (math.floor(math.log10(max(size, 1))) - 4) if self.rounding else 0
        return abs(old - new) <= max(1.001 * last_digit, self.share * max(size, self.scale))


EXACT, ROUNDING = Allowance(), Allowance(rounding=True)


def moved_values(
    recorded: Mapping[str, Any], found: Mapping[str, Any], allowance: Allowance
) -> Iterator[str]:
    before, after = flatten(recorded), flatten(found)
    for name in sorted(before.keys() | after.keys()):
        old, new = before.get(name, "absent"), after.get(name, "absent")
        are_scores = isinstance(old, float) and isinstance(new, float)
        if not (allowance.admits(old, new) if are_scores else old == new):
            yield f"{name} is recorded as {old}, and came out as {new}"


def _frames(path: Path) -> list[np.ndarray]:
    with Image.open(path) as image:
        return [np.asarray(f.convert("RGBA"), np.int16) for f in ImageSequence.Iterator(image)]


def _moved_pixels(recorded: Path, found: Path, allowance: Allowance) -> Iterator[str]:
    old, new = _frames(recorded), _frames(found)
    if [frame.shape for frame in old] != [frame.shape for frame in new]:
        yield "it has another size"
        return
    moved = [np.abs(one - other).max(-1) for one, other in zip(old, new, strict=True)]
    if count := sum(int((frame > allowance.levels).sum()) for frame in moved):
        yield f"{count:,} pixels differ, by up to {max(f.max() for f in moved)} levels of 255"


def _moved_text(recorded: Path, found: Path, allowance: Allowance) -> Iterator[str]:
    def is_alike(old: bytes, new: bytes) -> bool:
        ours, theirs = _DECIMAL.split(old), _DECIMAL.split(new)
        numbers = zip(map(float, ours[1::2]), map(float, theirs[1::2]), strict=False)
        return ours[::2] == theirs[::2] and all(allowance.admits(*pair) for pair in numbers)

    pairs = zip_longest(*(path.read_bytes().splitlines() for path in (recorded, found)))
    lines = [n for n, pair in enumerate(pairs, 1) if None in pair or not is_alike(*pair)]
    if lines:
        yield f"line {listed(list(map(str, lines)), 3)} came out otherwise"


def _moved_in_file(recorded: Path, found: Path, allowance: Allowance) -> Iterator[str]:
    if recorded.suffix in _PICTURES:
        yield from _moved_pixels(recorded, found, allowance)
    elif recorded.suffix in _TEXTS:
        yield from _moved_text(recorded, found, allowance)
    elif recorded.suffix == ".json":
        old, new = (json.loads(path.read_bytes()) for path in (recorded, found))
        if not (isinstance(old, dict) and isinstance(new, dict)):
            yield from _moved_text(recorded, found, allowance)
        elif recorded == MODELS / "config.json":  # which also tells of the set-up
            yield from moved_values(old | {"packages": {}}, new | {"packages": {}}, allowance)
        else:
            # A score with more digits than `evaluate` writes has been edited, however slightly.
            is_edited = str(recorded) == METRICS and rounded(old) != old and not allowance.share
            yield from moved_values(old, new, EXACT if is_edited else allowance)
    else:
        yield "it has other bytes"


def other_files(recorded: Path, found: Path) -> list[Path]:
    """List the files of an output that have other bytes, or that only one side has."""
    if not recorded.is_dir():
        return [recorded]
    names = {name for name, _ in hash_files(recorded).items() ^ hash_files(found).items()}
    return [recorded / name for name in sorted(names)]


def moved_results(output: Path, project: Path, allowance: Allowance) -> Iterator[str]:
    """Compare an output with other bytes, file by file, with its twin in another `project`."""
    if not output.exists():
        yield f"{output} has other bytes, and is not here to be compared; `dvc pull` fetches it"
        return
    for path in other_files(output, project / output):
        if not (path.is_file() and (project / path).is_file()):
            yield f"{path} is {'not made again' if path.is_file() else 'not in the record'}"
            continue
        try:
            yield from [f"{path}: {m}" for m in _moved_in_file(path, project / path, allowance)]
        except (ValueError, OSError):
            yield f"{path} has other bytes, and cannot be read"


IDENTICAL, WITHIN, UNDECIDED, DIFFERENT = "identical", "within tolerance", "undecided", "different"
FROZEN = "frozen, not checked"
_UNSET = ("DVC_ROOT", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", "MLFLOW_EXPERIMENT_ID")


@dataclass(frozen=True)
class Finding:
    stage: str
    verdict: str
    details: Sequence[str] = ()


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
            "Remove its line `frozen: true`, as `dvc unfreeze` does."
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


def _recorded_threads(setups: Sequence[Setup]) -> dict[str, str]:
    """Give the recorded run's thread count, with which the same processor gives the same bytes."""
    counts = {each.machine["threads"] for each in setups if "threads" in each.machine}
    is_one_process = not any("processes" in each.machine for each in setups)
    if "OMP_NUM_THREADS" in os.environ or not is_one_process or len(counts) != 1:
        return {}
    return {"OMP_NUM_THREADS": str(min(*counts, core_count()))}


class _Judge:
    """Gives each stage that ran again its verdict. Call it on them in their order."""

    def __init__(
        self, record: Record, scratch: Scratch, asked: Allowance | None, is_same_run: bool
    ) -> None:
        """`asked` is the user's tolerance. Unless it `is_same_run`, only the same bytes pass."""
        self._record, self._project = record, scratch.project
        self._asked, self._is_same_run = asked, is_same_run
        self._now = {setup.stage: setup for setup in read_setups(scratch.project).values()}
        self._remade: list[RecordedStage] = []  # whose data or weights are not the recorded ones
        self._rounded: list[RecordedStage] = []
        self._said: set[str] = set()

    def _setups(self, stage: RecordedStage) -> tuple[Setup | None, Setup | None]:
        return self._record.setup_of(stage), self._now.get(stage.name)

    def _has_other_setup(self, stage: RecordedStage) -> bool:
        """Whether it may round otherwise than it did. It says why."""
        then, now = self._setups(stage)
        if now is None:  # a user's own stage, or one that was skipped
            return False
        if then is None:
            reason = "setups.jsonl does not say what the recorded run ran on."
        elif then.resumed_across:
            reason = f"{stage.name} was resumed across changes: {'; '.join(then.resumed_across)}."
        elif others := then.differences(now):
            reason = f"This is another set-up: {listed(others, 5, '; ')}."
        else:
            return False
        if reason not in self._said:
            say(reason)
        self._said.add(reason)
        return True

    def _has_other_noise(self, stage: RecordedStage) -> bool:
        """Each kind of GPU draws other random numbers, so its samples are other samples."""
        then, now = self._setups(stage)
        return bool(then and now and then.gpu_kind != now.gpu_kind)

    def _moved(self, outputs: Sequence[str], allowance: Allowance) -> list[str]:
        """Scores and figures by what moved in them, and data and weights by their files."""
        details: list[str] = []
        for path in map(Path, outputs):
            if path.parts[0] not in ("data", MODELS.name) or path == MODELS / "config.json":
                details += moved_results(path, self._project, allowance)
            else:
                names = [file.name for file in other_files(path, self._project / path)]
                details.append(f"{path} has other bytes, in {some_of(names, 3)}")
        return details

    def __call__(self, stage: RecordedStage) -> Finding:
        wanted = stage.results
        edited = [p for p, md5 in wanted.items() if dvc_hash(Path(p)) not in (md5, None)]
        other = [p for p, md5 in wanted.items() if dvc_hash(self._project / p) != md5]
        has_other_setup = self._has_other_setup(stage)
        if not (edited or other):
            return Finding(stage.name, IDENTICAL)
        has_new_inputs = any(earlier.feeds(stage) for earlier in self._remade)
        may_move = has_other_setup or has_new_inputs or self._asked is not None
        may_move |= any(earlier.feeds(stage) for earlier in self._rounded)
        if edited or not (may_move and self._is_same_run):
            details = [*_edited(edited), *self._moved(other, EXACT)]
            return Finding(stage.name, DIFFERENT, details or [f"{other[0]} has other bytes"])
        if has_new_inputs or self._has_other_noise(stage) or not _only_scores(stage):
            self._remade.append(stage)
            return self._of_another_run(stage, other)
        self._rounded.append(stage)
        if faults := self._moved(other, self._asked or ROUNDING):
            return Finding(stage.name, DIFFERENT, faults)
        return Finding(stage.name, WITHIN, [f"{path} has other bytes" for path in other])

    def _of_another_run(self, stage: RecordedStage, other: Sequence[str]) -> Finding:
        """It differs as another seed's would, so only a user's tolerance can call it a match."""
        details = self._moved(other, EXACT)
        if self._asked is None:
            return Finding(stage.name, UNDECIDED, details)
        faults = self._moved([METRICS], self._asked) if METRICS in other else []
        return Finding(stage.name, DIFFERENT if faults else WITHIN, faults or details)


def _only_scores(stage: RecordedStage) -> bool:
    """Whether it makes scores or figures, and neither data nor weights."""
    is_report = (Path(path).is_relative_to(REPORTS) for path in stage.results)
    return stage.name == EVALUATE or all(is_report)


def _changed_links(record: Record, rerun: Sequence[RecordedStage], scratch: Scratch) -> list[str]:
    """Also behind `data/raw`, where that only stands for files which are read in place."""
    feeding = [stage for stage in record.stages if any(stage.feeds(later) for later in rerun)]
    feeding = [stage for stage in feeding if str(RAW) in stage.outputs and not stage.is_frozen]
    then = {path: digest for stage in (*feeding, *rerun) for path, digest in stage.inputs.items()}
    links = (path for path in then if Path(path).parent == LINKS)
    return [path for path in links if dvc_hash(scratch.project / path) != then[path]]


def _rerun(
    record: Record, start: str | None, tolerance: Allowance | None, is_same_run: bool
) -> list[Finding]:
    asked, failure = _stages_from(record, start), []
    stages = [stage for stage in asked if not stage.is_frozen]
    threads = _recorded_threads([setup for stage in stages if (setup := record.setup_of(stage))])
    with tempfile.TemporaryDirectory(prefix="vlrepro-verify-") as place:
        variables = {**dict.fromkeys(_UNSET), **threads, VERIFY_VARIABLE: "1"}
        scratch = Scratch.make(Path(place).resolve(), variables)
        settings = "[core]\n    no_scm = true\n    check_update = false\n"
        write_text(scratch.dvc_root / ".dvc" / "config", settings)
        (scratch.project / SETUPS).unlink(missing_ok=True)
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
        judge = _Judge(record, scratch, tolerance, is_same_run and not links)
        findings += [judge(stage) for stage in stages if stage.results]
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
    is_same_run, asked = not changes and tolerance != 0, None
    if tolerance:
        asked = replace(ROUNDING, share=tolerance, scale=family.card.scale)
    findings = _rerun(record, start, asked, is_same_run)
    verdicts = {finding.stage: finding.verdict for finding in findings}
    remade = (stage for stage in record.stages if verdicts.get(stage.name) in (WITHIN, UNDECIDED))
    has_new_weights = any(not _only_scores(stage) for stage in remade)
    if has_new_weights and EVALUATE in verdicts and DIFFERENT not in verdicts.values():
        say("The new data or weights are not the recorded ones, so those are scored as well.")
        again = _rerun(record, EVALUATE, asked, is_same_run)
        findings += [replace(one, stage=f"{one.stage}, from the recorded weights") for one in again]
    return findings
