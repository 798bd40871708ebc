"""A training stage for any family: the engine, in a resumable folder, watched and tracked."""

import csv
import io
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from vlrepro.engine.checkpoints import Checkpoints
from vlrepro.engine.device import claim_device, describe_hardware, memory_advice
from vlrepro.engine.distributed import all_gather, is_leader, process_count
from vlrepro.engine.fit import Job, fit
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.task import Dataset
from vlrepro.engine.weights import save_weights
from vlrepro.engine.workspace import Workspace, workspace
from vlrepro.errors import UserError, say
from vlrepro.io.files import hash_value, write_manifest, write_text
from vlrepro.io.layout import DRAFT
from vlrepro.io.provenance import work_folder
from vlrepro.pipeline.code import running_source
from vlrepro.pipeline.drafts import PartialModel
from vlrepro.pipeline.earlier_weights import EarlierWeights, find_earlier_weights
from vlrepro.pipeline.family import Call, P, value_at
from vlrepro.pipeline.fingerprints import Fingerprints
from vlrepro.pipeline.init_from import STARTS, about_checkpoints, start_from_weights
from vlrepro.pipeline.model_store import MADE_WITH, edited
from vlrepro.pipeline.monitor import Preview, Watcher
from vlrepro.pipeline.resuming import is_forced, plan_of, rounding_of, setup_of
from vlrepro.pipeline.running import tracked


@dataclass(frozen=True)
class Training:
    job: Job
    config: Mapping[str, Any]  # what it takes to rebuild the network
    preview: Preview | None = None
    must_match: tuple[str, ...] = ()  # the keys of `config` that `init_from` must share
    save_more: Callable[[Path], None] | None = None  # into the network's folder
    # Given the network with its starting weights, the examples to take in place of the job's.
    examples_from: Callable[[torch.nn.Module], Dataset] | None = None

    def save_all_but_weights(self, folder: Path, **more: Any) -> None:
        write_manifest(folder / "config.json", {**self.config, **more})
        if self.save_more:
            self.save_more(folder)


def run_training(
    call: Call[P],
    function: Callable[..., Training],
    unless: Callable[[P], str | None] | None = None,
) -> None:
    model_folder, curve_folder = map(Path, call.stage.outs)
    if reason := unless and unless(call.params):
        if is_leader():
            say(f"{call.stage.name} is skipped, since {reason}.")
            write_manifest(model_folder / "config.json", {"skipped": reason})
            curve_folder.mkdir(parents=True, exist_ok=True)
        return

    def work() -> None:
        settings: TrainSettings = value_at(call.params, call.stage.train_key)
        device = claim_device(settings.deterministic)
        with memory_advice(f"The network of {call.stage.name} does not fit. Make it smaller."):
            train(call, new_training(call, function, device), device)

    in_each_process(work)


def new_training(
    call: Call[P], function: Callable[..., Training], device: torch.device
) -> Training:
    torch.manual_seed(derive_seed("weights", call.params.seed))
    return function(call.params, device, *filter(None, [call.stage.item]))


def train(call: Call[P], training: Training, device: torch.device) -> None:
    stage, job = call.stage, training.job
    prints = Fingerprints(call.family, call.params, running_source())
    draft, must_match = (
        PartialModel(call, prints),
        {n: training.config[n] for n in training.must_match},
    )
    inputs = draft.input_hashes(stage)
    starts = start_from_weights(
        stage, call.params, job.model, must_match, inputs.get(MADE_WITH, {})
    )
    config = {**training.config, **inputs, **({STARTS: starts} if starts else {})}
    if (earlier := find_earlier_weights(stage, prints)) and not is_forced(stage):
        if is_leader():
            _reuse(call, replace(training, config=config), earlier)
        return
    if training.examples_from:
        job = replace(job, train=training.examples_from(job.model))
    plan = plan_of(stage, job, prints)
    rounding = rounding_of(stage, plan, prints)
    if len(set(all_gather(hash_value([plan.name, repr(plan.settings)])))) > 1:
        raise UserError(
            f"The machines differ in the stage, params, data or source of {stage.name}. Start "
            "the same stage on each, in one project on a shared file system."
        )
    about, setup = about_checkpoints(call.params, config), setup_of(plan, device) | rounding
    may_skip = job.may_skip_weights or bool(edited(prints.source, prints.inputs(stage)[0].hashes))
    job = replace(job, key=stage.train_key, setup=setup, about=about, may_skip_weights=may_skip)
    training, parent = replace(training, job=job, config=config), work_folder() / stage.name
    if not is_leader():
        fit(job, parent / plan.name, device)
        return
    with workspace(parent, plan, rounding, is_forced=is_forced(stage)) as work:
        draft.write(work.folder / DRAFT, training.save_all_but_weights)
        _lead(call, training, device, work)


def _reuse(call: Call[P], training: Training, earlier: EarlierWeights) -> None:
    """Take the weights that an upgrade kept, and record which version trained them."""
    say(
        f"{call.stage.name} keeps the weights that vlrepro {earlier.version} trained, since its "
        "params and data are the same. Afterwards, `dvc repro --force` trains afresh."
    )
    history = [f"an upgrade: vlrepro {earlier.version} trained these weights, on its own set-up"]
    with tracked(call, resumed_across=history):
        earlier.restore()
        training.save_all_but_weights(Path(call.stage.outs[0]), step=earlier.step)


def _lead(call: Call[P], training: Training, device: torch.device, work: Workspace) -> None:
    name, job, folder = call.stage.name, training.job, work.folder
    model_folder, curve_folder = map(Path, call.stage.outs)
    weights = sum(weight.numel() for weight in job.model.parameters())
    count = process_count()
    hardware = f"{count} process{'es' * (count > 1)} on {describe_hardware(device)}"
    trained = sum(weight.numel() for weight in job.model.parameters() if weight.requires_grad)
    size = f"{weights / 1e6:.2f}M weights"
    size += f" ({trained / 1e6:.2f}M trained)" * (trained < weights)
    say(f"{name}: {size}, {len(job.train)} examples, {hardware}.")
    if not len(job.valid):
        say("There is no validation data, so nothing is validated and the last weights are kept.")
    resume_changes: list[str] = []
    with tracked(call, work.run_key, resume_changes) as run:
        run.log_metrics({"weights": weights})
        with ExitStack() as stack:
            outcome = fit(job, folder, device, Watcher(name, training.preview, run, folder, stack))
        run.log_metrics({"seconds": outcome.seconds})
        resume_changes += outcome.resume_changes
        save_weights(model_folder, outcome.model.state_dict())
        training.save_all_but_weights(model_folder, step=outcome.step)
        _write_curves(curve_folder, outcome.history)
        if job.settings.log_checkpoints:
            checkpoints = Checkpoints(folder, job.settings.keep_checkpoints)
            for path in filter(Path.exists, [*checkpoints.kept(), checkpoints.best]):
                run.log_file(path, "checkpoints")


def _write_curves(folder: Path, history: list[dict[str, float]]) -> None:
    """`train.csv` and `valid.csv` apart, since DVC would plot an empty cell as a zero."""
    folder.mkdir(parents=True, exist_ok=True)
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
