"""The training loop."""

import math
import time
from collections.abc import Iterator, Mapping
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine import processes
from vlrepro.engine.batches import Loader, MicroBatch, validation_batches
from vlrepro.engine.checkpoints import Checkpoints
from vlrepro.engine.device import memory_advice
from vlrepro.engine.ema import EMA
from vlrepro.engine.gradients import Gradients
from vlrepro.engine.optimizers import Optimizers, learning_rate_at
from vlrepro.engine.processes import announce
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.stopping import deferred_stop
from vlrepro.engine.stopwatch import Stopwatch
from vlrepro.engine.task import Dataset, Task
from vlrepro.errors import UserError, first_line
from vlrepro.nn.recompute import set_recomputing


class Observer:
    """Watches a run. It cannot change its course."""

    def started(self, step: int, total_steps: int, history: list[dict[str, float]]) -> None:
        """`step` is 0, or the step that the run resumes from, with the `history` up to it."""

    def measured(self, step: int, metrics: Mapping[str, float]) -> None:
        """Losses, scores and speed, at the intervals in the settings."""

    def stepped(self, step: int, model: nn.Module) -> None:
        """After every update, with the EMA model in evaluation mode."""


@dataclass(frozen=True)
class Job:
    model: nn.Module
    task: Task
    train: Dataset
    valid: Dataset
    settings: TrainSettings
    seed: int


@dataclass(frozen=True)
class Outcome:
    model: nn.Module
    step: int  # the step that `model` is from
    history: list[dict[str, float]]  # holds no timings, so equal runs have equal histories
    seconds: Mapping[str, float]  # by phase, since the run started or resumed


def fit(job: Job, folder: Path, device: torch.device, observer: Observer | None = None) -> Outcome:
    """Train `job.model`, continuing from the checkpoints in `folder` if it has any.

    Every process calls this. The outcome is the leader's.
    """
    settings, count = job.settings, processes.process_count()
    if settings.batch_size < count:
        raise UserError(
            f"params.yaml: train.batch_size is {settings.batch_size}, too few for {count} "
            "processes to share. Raise it, or lower VLREPRO_PROCESSES."
        )
    advice = f"Raise train.accumulation (now {settings.accumulation})"
    if not settings.gradient_checkpointing:
        advice += ", or set train.gradient_checkpointing to true"
    try:
        with memory_advice(f"{advice}. Training then starts afresh."):
            return _Loop(job, folder, device, observer or Observer()).run()
    except torch._dynamo.exc.TorchDynamoException as error:
        raise UserError(
            f"params.yaml: train.compile is true, but compiling failed ({first_line(error)}). "
            "Install a C++ compiler, or set it to false."
        ) from None


def _standing(row: Mapping[str, float]) -> tuple[float, float]:
    return row.get("valid_error", math.inf), row.get("valid_loss", math.inf)


class _Loop:
    def __init__(self, job: Job, folder: Path, device: torch.device, observer: Observer) -> None:
        self.job, self.settings, self.device, self.observer = job, job.settings, device, observer
        self.model = job.model.to(device)
        set_recomputing(self.model, self.settings.gradient_checkpointing)
        self.gradients = Gradients(self.model, job.task, self.settings, device)
        self.optimizers = Optimizers(self.model, self.settings)
        self.ema = EMA(self.model, self.settings.averaging_power)
        if self.settings.compile:  # after the EMA is copied, which stays as it is
            self.model.compile()
        self.checkpoints = Checkpoints(folder, self.settings.keep_checkpoints)
        self.total_steps = self.settings.total_steps(len(job.train))
        self.validation_interval = self.settings.validation_interval(len(job.train))
        self.stopwatch = Stopwatch()
        self.step = 0
        self.best: dict[str, Any] = {}  # in every checkpoint, if the outcome depends on it
        self.history: list[dict[str, float]] = []
        # Each step's figures since the last log line. They stay on the device until then.
        self.unlogged: list[dict[str, Tensor]] = []

    def run(self) -> Outcome:
        self._resume()
        self.observer.started(self.step, self.total_steps, self.history)
        self.timed_from = (self.step, time.perf_counter())
        steps = range(self.step + 1, self.total_steps + 1)
        loader = Loader(self.job.train, self.settings, self.job.seed, steps, self.device)
        with deferred_stop() as stop, closing(loader):
            while self.step < self.total_steps:
                self.step += 1
                self._update(loader)
                self._after_update()
                if signal := max(processes.from_each(stop.number)):
                    self._stop(signal)
        step = self.step
        if self.best:
            self.ema.model.load_state_dict(self.best["average"])
            step = self.best["step"]
        return Outcome(self.ema.model.eval(), step, self.history, self.stopwatch.seconds)

    def _update(self, loader: Loader) -> None:
        if not self.model.training:
            self.model.train()
        with self.stopwatch.timing("passes"):
            self.unlogged.append(self.gradients.compute(self._load(loader)))
        with self.stopwatch.timing("optimizer"):
            self.optimizers.step(learning_rate_at(self.step, self.total_steps, self.settings))
            self.ema.update(self.step)

    def _load(self, loader: Loader) -> Iterator[MicroBatch]:
        micro_batches = loader.microbatches(self.step)
        while True:
            with self.stopwatch.timing("loading"):
                micro_batch = next(micro_batches, None)
            if micro_batch is None:
                return
            yield micro_batch

    def _stop(self, signal: int) -> None:
        self._save()
        announce(f"Asked to stop: saved step {self.step}. `dvc repro` resumes from there.")
        processes.from_each(0)  # the first to leave would have the leader killed while it saves
        raise SystemExit(128 + signal)

    def _due(self, interval: int) -> bool:
        return self.step % interval == 0 or self.step == self.total_steps

    def _after_update(self) -> None:
        timing = self.stopwatch.timing
        if self._due(self.settings.log_every_steps):
            with timing("logging"):
                self._log()
        if self.ema.model.training:
            self.ema.model.eval()
        with torch.no_grad(), timing("validation"):  # with the observer's previews
            if self._due(self.validation_interval) and len(self.job.valid):
                self._validate()
            self.observer.stepped(self.step, self.ema.model)
        if self._due(self.settings.checkpoint_every_steps):
            with timing("checkpoints"):
                self._save()

    def _record(self, metrics: Mapping[str, float], **timings: float) -> None:
        if not self.history or self.history[-1]["step"] != self.step:
            self.history.append({"step": self.step})
        self.history[-1].update(metrics)
        self.observer.measured(self.step, {**metrics, **timings})

    def _log(self) -> None:
        self._require_finite_steps()
        metrics = {
            f"train_{name}": torch.stack([row[name] for row in self.unlogged]).mean().item()
            for name in self.unlogged[0]
        }
        rate = learning_rate_at(self.step, self.total_steps, self.settings)
        metrics["train_learning_rate"] = rate
        self.unlogged.clear()
        (step, then), now = self.timed_from, time.perf_counter()
        self.timed_from = (self.step, now)
        examples = (self.step - step) * self.settings.batch_size
        self._record(metrics, examples_per_second=examples / (now - then))

    def _validate(self) -> None:
        self._require_finite_steps()
        batches = validation_batches(self.job.valid, self.settings, self.device)
        processes.copy_from_leader(self.ema.model.buffers())
        dealt = processes.from_all(
            [self.job.task.validation_step(self.ema.model, *b) for b in batches]
        )
        in_order = [
            results[turn]
            for turn in range(len(dealt[0]))
            for results in dealt
            if turn < len(results)
        ]
        scores = self.job.task.score(in_order)
        if not math.isfinite(scores["loss"]):
            raise self._diverged("validation loss", self.step)
        metrics = {f"valid_{name}": score for name, score in scores.items()}
        if all(_standing(metrics) < _standing(row) for row in self.history):
            best: dict[str, Any] = {"step": self.step, "average": self.ema.model.state_dict()}
            with self.stopwatch.timing("checkpoints"):
                self.checkpoints.save_best(best)
            if self.settings.final_weights == "best" and processes.is_leader():
                weights = self.ema.model.state_dict().items()
                self.best = best | {"average": {n: w.to("cpu", copy=True) for n, w in weights}}
        self._record(metrics)

    def _require_finite_steps(self) -> None:
        for step, row in enumerate(self.unlogged, start=self.step - len(self.unlogged) + 1):
            for name, value in row.items():
                if not math.isfinite(value):
                    raise self._diverged(name.replace("_", " "), step)

    def _diverged(self, what: str, step: int) -> UserError:
        kept = self.checkpoints.kept()
        whole = f" The last good checkpoint is {kept[-1]}." if kept else ""
        return UserError(
            f"The {what} is not finite at step {step}. Lower train.learning_rate "
            f"(now {self.settings.learning_rate}) or raise train.warmup_steps.{whole}"
        )

    def _save(self) -> None:
        self._require_finite_steps()
        if not all(weight.isfinite().all() for weight in self.model.parameters()):
            raise self._diverged("model", self.step)
        state = {
            "step": self.step,
            "model": self.model.state_dict(),
            "average": self.ema.model.state_dict(),
            "optimizers": self.optimizers.state_dict(),
            "history": self.history,
            "best": self.best,
            "unlogged": self.unlogged,
        }
        self.checkpoints.save(self.step, state)

    def _resume(self) -> None:
        if (state := self.checkpoints.latest()) is None:
            return
        self.step, self.history = state["step"], state["history"]
        self.best = state["best"]
        self.model.load_state_dict(state["model"])
        self.ema.model.load_state_dict(state["average"])
        self.optimizers.load_state_dict(state["optimizers"])
        self.unlogged = [
            {name: value.to(self.device) for name, value in row.items()}
            for row in state["unlogged"]
        ]
        announce(f"Resuming from step {self.step} of {self.total_steps}.")
