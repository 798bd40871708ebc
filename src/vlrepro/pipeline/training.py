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
from vlrepro.engine.device import claim_device, describe_hardware
from vlrepro.engine.fit import Job, fit
from vlrepro.engine.launch import in_each_process
from vlrepro.engine.processes import announce, from_all, is_leader, process_count
from vlrepro.engine.randomness import derive_seed
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.weights import WEIGHTS, load_weights, read_config, save_network
from vlrepro.engine.workspace import fingerprint, workspace
from vlrepro.errors import UserError, say
from vlrepro.io.files import hash_file, hash_files, hash_value, write_manifest, write_text
from vlrepro.io.layout import MODELS
from vlrepro.io.provenance import work_folder
from vlrepro.pipeline.code import Source
from vlrepro.pipeline.family import Call, P, Stage, value_at
from vlrepro.pipeline.fingerprints import Fingerprints, is_local
from vlrepro.pipeline.running import tracked
from vlrepro.pipeline.stock import EDITS, edited
from vlrepro.pipeline.watching import Preview, Watcher


@dataclass(frozen=True)
class Training:
    job: Job
    config: Mapping[str, Any]  # what it takes to rebuild the network
    preview: Preview | None = None
    must_match: tuple[str, ...] = ()  # the keys of `config` that `init_from` must share
    save_more: Callable[[Path], None] | None = None  # into the network's folder


def run_training(
    call: Call[P], prepare: Callable[..., Training], unless: Callable[[P], str | None] | None = None
) -> None:
    model_folder, curve_folder = map(Path, call.stage.outs)
    if reason := unless and unless(call.params):
        say(f"{call.stage.name} is skipped, since {reason}.")
        write_manifest(model_folder / "config.json", {"skipped": reason})
        curve_folder.mkdir(parents=True, exist_ok=True)
        return

    def work() -> None:
        settings: TrainSettings = value_at(call.params, call.stage.train_key)
        device = claim_device(settings.deterministic, tf32=settings.mixed_precision)
        torch.manual_seed(derive_seed("weights", call.params.seed))
        train(call, prepare(call.params, device, *filter(None, [call.stage.item])), device)

    in_each_process(work)


def _hash_input(path: Path) -> str:
    """A data folder's manifest stands for all its files."""
    file = path / "manifest.json" if (path / "manifest.json").is_file() else path
    return hash_file(file) if file.is_file() else hash_value(hash_files(path))


def train(call: Call[P], training: Training, device: torch.device) -> None:
    stage, job = call.stage, training.job
    fingerprints = Fingerprints(call.family, call.params, Source())
    code, values = fingerprints.inputs(stage)
    predicting = dict(sorted(code.hashes.items() & fingerprints.predicting().hashes.items()))
    if edited(fingerprints.source, predicting):
        training = replace(training, config={**training.config, EDITS: hash_value(predicting)[:16]})
    named = (value_at(call.params, key) for key in stage.weights)
    read = [*stage.deps, *filter(is_local, named)]
    _start_from_weights(stage, training)
    inputs = {
        **values,
        "files": {path: _hash_input(Path(path).expanduser())[:16] for path in read},
        "code": code.hashes,
    }
    parent, name = work_folder() / stage.name, fingerprint(inputs)
    if len(set(from_all(name))) > 1:
        raise UserError(
            f"The machines differ in the stage, params, data or source of {stage.name}. Start "
            "the same stage on each, in one project on a shared file system."
        )
    if is_leader():
        _lead(call, training, device, parent, inputs)
    else:
        fit(job, parent / name, device)


def _lead(
    call: Call[P], training: Training, device: torch.device, parent: Path, inputs: Mapping[str, Any]
) -> None:
    name, job = call.stage.name, training.job
    model_folder, curve_folder = map(Path, call.stage.outs)
    weights = sum(weight.numel() for weight in job.model.parameters())
    count = process_count()
    hardware = f"{count} process{'es' * (count > 1)} on {describe_hardware(device)}"
    say(f"{name}: {weights / 1e6:.2f}M weights, {len(job.train)} examples, {hardware}.")
    if not len(job.valid):
        say("There is no validation data, so nothing is validated and the last weights are kept.")
    with workspace(parent, inputs) as work, tracked(call, work.run_key) as run:
        folder = work.folder
        run.log_metrics({"weights": weights})
        with ExitStack() as stack:
            outcome = fit(job, folder, device, Watcher(name, training.preview, run, folder, stack))
        run.log_metrics({"seconds": outcome.seconds})
        save_network(model_folder, outcome.model, {**training.config, "step": outcome.step})
        if training.save_more:
            training.save_more(model_folder)
        _write_curves(curve_folder, outcome.history)
        if job.settings.log_checkpoints:
            checkpoints = Checkpoints(folder, job.settings.keep_checkpoints)
            for path in filter(Path.exists, [*checkpoints.kept(), checkpoints.best]):
                run.log_file(path, "checkpoints")


def _start_from_weights(stage: Stage, training: Training) -> None:
    if (named := training.job.settings.init_from) is None:
        return
    key, given = f"{stage.train_key}.init_from", Path(named).expanduser()
    in_whole_model = given / Path(stage.outs[0]).relative_to(MODELS)
    folder = next((path for path in (given, in_whole_model) if (path / WEIGHTS).is_file()), None)
    if folder is None:
        raise UserError(
            f"params.yaml: {key} is {given}, but neither it nor {in_whole_model} holds {WEIGHTS}. "
            "Name a copy of a trained models/ folder: DVC clears the project's own first."
        )
    for name in training.must_match:
        if hash_value(read_config(folder).get(name)) != hash_value(training.config[name]):
            raise UserError(
                f"params.yaml: {key} is {given}, whose {name} is not this project's, so its "
                f"weights would mean something else. Give both the same {name}, or write null."
            )
    load_weights(training.job.model, folder, f"{key} needs a network of the same shape.")
    announce(f"Starting from the weights in {folder}.")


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
