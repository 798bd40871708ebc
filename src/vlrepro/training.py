"""A training stage for any family: the engine, in a resumable folder, watched and tracked."""

import csv
import io
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import asdict, dataclass
from functools import reduce
from operator import getitem
from pathlib import Path
from typing import Any

import torch
from PIL import Image
from torch import nn

from vlrepro.engine.checkpoints import Checkpoints
from vlrepro.engine.device import describe_hardware
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.engine.processes import announce, from_all, is_leader, process_count
from vlrepro.engine.weights import WEIGHTS, load_weights, read_config, save_network
from vlrepro.engine.workspace import fingerprint, workspace
from vlrepro.errors import UserError, say
from vlrepro.files import hash_file, hash_value, write_text
from vlrepro.progress import Progress
from vlrepro.provenance import imported_code, work_folder
from vlrepro.tracking.runs import StageRun, track


@dataclass(frozen=True)
class Preview:
    every_steps: int
    draw: Callable[[nn.Module], Image.Image]


@dataclass(frozen=True)
class TrainingStage:
    family: str
    name: str  # as DVC knows it
    params: Any
    sections: tuple[str, ...]  # the dotted keys of this network's params
    train_key: str  # that of its `TrainSettings`
    data: Mapping[str, str]  # hashes of what it trains on
    config: Mapping[str, Any]  # what it takes to rebuild the network
    model_folder: Path
    curve_folder: Path
    preview: Preview | None
    must_match: tuple[str, ...] = ()  # the keys of `config` that `init_from` must share


def train(stage: TrainingStage, job: Job, device: torch.device) -> None:
    inputs = {
        **{key: reduce(getitem, key.split("."), asdict(stage.params)) for key in stage.sections},
        "seed": stage.params.seed,
        "data": {name: digest[:16] for name, digest in stage.data.items()},
        "code": imported_code(),
        "initial_weights": _start_from_weights(stage, job),
    }
    parent, name = work_folder() / stage.name, fingerprint(inputs)
    if len(set(from_all(name))) > 1:
        raise UserError(
            f"The machines differ in the stage, params, data or source of {stage.name}. Start "
            "the same stage on each, in one project on a shared file system."
        )
    if is_leader():
        _lead(stage, job, device, parent, inputs)
    else:
        fit(job, parent / name, device)


def _lead(
    stage: TrainingStage, job: Job, device: torch.device, parent: Path, inputs: Mapping[str, Any]
) -> None:
    weights = sum(weight.numel() for weight in job.model.parameters())
    count = process_count()
    hardware = f"{count} process{'es' * (count > 1)} on {describe_hardware(device)}"
    say(f"{stage.name}: {weights / 1e6:.2f}M weights, {len(job.train)} examples, {hardware}.")
    if not len(job.valid):
        say("There is no validation data, so nothing is validated and the last weights are kept.")
    with (
        workspace(parent, inputs) as work,
        track(
            stage.family, stage.name, stage.params, "seed", *stage.sections, key=work.run_key
        ) as run,
    ):
        folder = work.folder
        run.log_metrics({"weights": weights})
        with ExitStack() as stack:
            outcome = fit(job, folder, device, _Watcher(stage, run, folder, stack))
        run.log_metrics({"seconds": outcome.seconds})
        save_network(stage.model_folder, outcome.model, {**stage.config, "step": outcome.step})
        _write_curves(stage.curve_folder, outcome.history)
        if job.settings.log_checkpoints:
            checkpoints = Checkpoints(folder, job.settings.keep_checkpoints)
            for path in filter(Path.exists, [*checkpoints.kept(), checkpoints.best]):
                run.log_file(path, "checkpoints")


def _start_from_weights(stage: TrainingStage, job: Job) -> str | None:
    """Load `init_from`, if it is set, and return the hash of its weights."""
    if job.settings.init_from is None:
        return None
    key, given = f"{stage.train_key}.init_from", Path(job.settings.init_from).expanduser()
    in_whole_model = given / stage.model_folder.relative_to("models")
    folder = next((path for path in (given, in_whole_model) if (path / WEIGHTS).is_file()), None)
    if folder is None:
        raise UserError(
            f"params.yaml: {key} is {given}, but neither it nor {in_whole_model} holds {WEIGHTS}. "
            "Name a copy of a trained models/ folder: DVC clears the project's own first."
        )
    for name in stage.must_match:
        if hash_value(read_config(folder).get(name)) != hash_value(stage.config[name]):
            raise UserError(
                f"params.yaml: {key} is {given}, whose {name} is not this project's, so its "
                f"weights would mean something else. Give both the same {name}, or write null."
            )
    load_weights(job.model, folder, f"{key} needs a network of the same shape.")
    announce(f"Starting from the weights in {folder}.")
    return hash_file(folder / WEIGHTS)[:16]


def _write_curves(folder: Path, history: list[dict[str, float]]) -> None:
    """`train.csv` and `valid.csv` apart, since DVC would plot an empty cell as a zero."""
    for split in ("train", "valid"):
        prefix = f"{split}_"
        rows = [
            {n.removeprefix(prefix): v for n, v in row.items() if n.startswith((prefix, "step"))}
            for row in history
            if f"{prefix}loss" in row
        ]
        if rows:
            text = io.StringIO()
            writer = csv.DictWriter(text, rows[0], lineterminator="\n")
            writer.writeheader()
            writer.writerows(rows)
            write_text(folder / f"{split}.csv", text.getvalue())


class _Watcher(Observer):
    def __init__(self, stage: TrainingStage, run: StageRun, folder: Path, stack: ExitStack) -> None:
        self.stage, self.run, self.folder, self.stack = stage, run, folder, stack
        self.losses: dict[str, float] = {}

    def started(self, step: int, total_steps: int, history: list[dict[str, float]]) -> None:
        self.run.log_machine()  # now, since a killed run does not come to its end
        for row in history:  # a kill may have come before these were sent
            self.run.log_metrics({n: v for n, v in row.items() if n != "step"}, int(row["step"]))
        self.progress = self.stack.enter_context(Progress(self.stage.name, total_steps, step))

    def measured(self, step: int, metrics: Mapping[str, float]) -> None:
        self.run.log_metrics(metrics, step)
        self.losses |= {
            n: metrics[f"{n}_loss"] for n in ("train", "valid") if f"{n}_loss" in metrics
        }
        self.progress.note = ", ".join(f"{n} loss {loss:.4g}" for n, loss in self.losses.items())

    def stepped(self, step: int, model: nn.Module) -> None:
        preview = self.stage.preview
        if preview and (step % preview.every_steps == 0 or step == self.progress.total):
            path = self.folder / "previews" / f"step-{step:09d}.png"
            path.parent.mkdir(exist_ok=True)
            preview.draw(model).save(path)
            self.run.log_file(path, "previews")
        self.progress.update(step)
