"""Makes a model folder of checkpoints and their draft."""

import shlex
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from vlrepro.errors import UserError, listed, say, suggest
from vlrepro.io.files import hash_file, hash_value, read_manifest, write_manifest
from vlrepro.io.layout import (
    BEST_CHECKPOINT,
    DRAFT,
    LAST_MODEL,
    MODELS,
    RUN_RECORD,
    checkpoints_in,
    runs_in,
)
from vlrepro.pipeline.family import Family
from vlrepro.pipeline.lineage import Present
from vlrepro.pipeline.parts import CONFIG, FILES, MADE_WITH, read_network
from vlrepro.pipeline.stock import EDITS

AFFECTS_RESULTS = False


def draft_of(checkpoint: Path) -> Path:
    if not (folder := checkpoint.with_name(DRAFT)).is_dir():
        raise UserError(
            f"{checkpoint} has no folder {DRAFT} beside it, with the rest of its model. Copy its "
            "run's whole folder, or give a models/ folder. Alone, it can serve as train.init_from."
        )
    return folder


def project_of(checkpoint: Path) -> Path:
    return checkpoint.absolute().parent.parent.parent.parent  # above work/STAGE/RUN


def _draft_config(checkpoint: Path) -> dict[str, Any]:
    return read_manifest(draft_of(checkpoint) / CONFIG, "Copy its run's folder again, whole.")


def _checkpoints_of(run: Path) -> dict[str, Path]:
    """By what a user calls them."""
    kept = {str(step): path for step, path in checkpoints_in(run).items()}
    if kept:
        kept["last"] = [*kept.values()][-1]
    if kept and (run / BEST_CHECKPOINT).is_file():
        kept["best"] = run / BEST_CHECKPOINT
    return kept


def current_runs(project: Path) -> tuple[dict[str, dict[str, Path]], dict[str, str]]:
    """Find each network's run with the project's present params and code.

    Failing that, it is the latest one that was not abandoned. Returns the runs' checkpoints, and
    for a network with only abandoned runs, why they are passed over.
    """
    from vlrepro.engine.workspace import is_abandoned

    present, chosen, passed_over = Present(project), {}, {}
    for stage in sorted(project.glob("work/*/")):
        runs = [run for run in runs_in(stage) if (run / DRAFT).is_dir()]
        runs.sort(key=lambda run: (run / RUN_RECORD).stat().st_mtime_ns, reverse=True)
        drafts = {run: _draft_config(run / RUN_RECORD) for run in runs}
        same = [run for run in runs if not present.differences(drafts[run])]
        same.sort(key=lambda run: present.lesser_differences(drafts[run]))
        usable = same or [run for run in runs if not is_abandoned(run)]
        run = next(iter(usable or runs), None)
        if run is None or not (kept := _checkpoints_of(run)):
            continue
        network = Path(drafts[run]["network"]).name
        if usable:
            chosen[network] = kept
        else:
            passed_over[network] = (
                f"The stopped run of {network} differs from the project in "
                f"{listed(present.differences(drafts[run]), 3)}. To use it all the same, give "
                f"--model {shlex.quote(str(kept['last']))} in place of --checkpoint."
            )
    return chosen, passed_over


def find_checkpoints(project: Path, wishes: Sequence[str]) -> list[Path]:
    """A wish is [NAME=]STEP. Without a name, it is for every network that has that step."""
    (runs, passed_over), found = current_runs(project), dict[str, Path]()
    if not (runs or passed_over):
        raise UserError(
            f"--checkpoint: {project / 'work'} holds none yet. Give the project's folder as "
            "--model, or wait for train.checkpoint_every_steps."
        )
    for wish in sorted(wishes, key=lambda wish: "=" in wish):
        name, _, step = wish.rpartition("=")
        if name and name not in (known := [*runs, *passed_over]):
            raise UserError(
                f"--checkpoint {wish}: {name} has no checkpoint. {suggest(name, known)}"
            )
        step = step.lstrip("0") or step
        hits = {n: kept[step] for n, kept in runs.items() if name in ("", n) and step in kept}
        if not hits and (reasons := [why for n, why in passed_over.items() if name in ("", n)]):
            raise UserError(f"--checkpoint {wish}: no current run has it. {reasons[0]}")
        if not hits:
            offer = listed([f"{n}={step}" for n, kept in runs.items() for step in kept], 30)
            raise UserError(f"--checkpoint {wish} is not kept. Choose from: {offer}.")
        found |= hits
    return list(found.values())


class Assembly:
    """What a family's `assemble` gets. Parts are named by their paths in a model folder."""

    def __init__(self, checkpoints: Sequence[Path], folder: Path) -> None:
        from vlrepro.engine.checkpoints import read_checkpoint
        from vlrepro.engine.weights import save_weights

        self.folder, self.used = folder, list(map(str, checkpoints))
        self._draft = _draft_config(checkpoints[0])
        self._project = project_of(checkpoints[0])
        self.params: dict[str, Any] = self._draft["params"]  # as that run had them
        self.chosen = {_draft_config(path)["network"]: path for path in checkpoints}
        for part, path in self.chosen.items():
            if not self._fits(part, draft_of(path)):
                raise UserError(
                    f"{path} and {checkpoints[0]} were trained with other encoders or code. "
                    "Name only one, as NAME=STEP."
                )
            self._link(draft_of(path), part)
            save_weights(folder / part, read_checkpoint(path)["average"])
        for name in self._draft[FILES]:
            self._link(draft_of(checkpoints[0]), name)

    def _link(self, model: Path, part: str) -> None:
        for path in filter(Path.is_file, [model / part, *(model / part).rglob("*")]):
            if not (link := self.folder / path.relative_to(model)).exists():
                link.parent.mkdir(parents=True, exist_ok=True)
                link.symlink_to(path.resolve())

    def _fits(self, part: str, model: Path) -> bool:
        with suppress(UserError):
            config = read_network(part, model)
            bonds = {key: config[key] for key in (MADE_WITH, EDITS) if key in config}
            return bonds == self._draft["networks"].get(part)
        return False

    def borrow(self, part: str) -> bool:
        """Takes a network from the project's model, if that has one with the same frozen parts."""
        for model in (self._project / MODELS, self._project / LAST_MODEL):
            if not (self.folder / part).exists() and self._fits(part, model):
                self._link(model, part)
                self.used.append(str((model / part).relative_to(self._project)))
        return (self.folder / part).exists()

    def complete(self, family: Family) -> None:
        for part in [] if family.assemble else self._draft["networks"]:
            self.borrow(part)
        config = family.load(family.assemble)(self) if family.assemble else {}
        names = ("/".join(Path(path).parts[-3:]) for path in self.used)  # they may be published
        digest = hash_value([*map(hash_file, self.chosen.values())])[:12]
        config |= {"is_draft": True, "checkpoints": f"{digest}, from {' and '.join(names)}"}
        write_manifest(self.folder / CONFIG, {**family.identity, **config})
        say(f"Using {' and '.join(self.used)}.")
