"""The training loop."""

import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.averaging import Average
from vlrepro.engine.batches import microbatches, validation_batches
from vlrepro.engine.checkpoints import Checkpoints
from vlrepro.engine.device import autocast
from vlrepro.engine.optimizers import Optimizers, learning_rate_at
from vlrepro.engine.settings import TrainSettings
from vlrepro.engine.task import Examples, Task
from vlrepro.errors import UserError, say


class Observer:
    """Watches a run. It cannot change its course."""

    def started(self, step: int, total_steps: int, history: list[dict[str, float]]) -> None:
        """`step` is 0, or the step that the run resumes from, with the `history` up to it."""

    def measured(self, step: int, metrics: Mapping[str, float]) -> None:
        """Losses, scores and speed, at the intervals in the settings."""

    def stepped(self, step: int, model: nn.Module) -> None:
        """After every update, with the averaged model in evaluation mode."""


@dataclass(frozen=True)
class Job:
    model: nn.Module
    task: Task
    train: Examples
    valid: Examples
    settings: TrainSettings
    seed: int


@dataclass(frozen=True)
class Outcome:
    model: nn.Module
    step: int  # the step that `model` is from
    history: list[dict[str, float]]  # holds no timings, so equal runs have equal histories


def fit(job: Job, folder: Path, device: torch.device, observer: Observer | None = None) -> Outcome:
    """Train `job.model`, continuing from the checkpoints in `folder` if it has any."""
    try:
        return _Loop(job, folder, device, observer or Observer()).run()
    except torch.OutOfMemoryError:
        raise UserError(
            f"The device ran out of memory. Raise train.accumulation (now "
            f"{job.settings.accumulation}): it splits each batch and leaves the result the same."
        ) from None


@contextmanager
def _termination_notice() -> Iterator[threading.Event]:
    """A scheduler's SIGTERM becomes a request to save and stop after the current step."""
    notice = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield notice
        return
    previous = signal.signal(signal.SIGTERM, lambda *_: notice.set())
    try:
        yield notice
    finally:
        signal.signal(signal.SIGTERM, previous)


class _Loop:
    def __init__(self, job: Job, folder: Path, device: torch.device, observer: Observer) -> None:
        self.job, self.settings, self.device, self.observer = job, job.settings, device, observer
        self.model = job.model.to(device)
        self.parameters = [weight for weight in self.model.parameters() if weight.requires_grad]
        self.optimizers = Optimizers(self.model, self.settings)
        self.average = Average(self.model, self.settings.averaging_power)
        self.checkpoints = Checkpoints(folder, self.settings.keep_checkpoints)
        self.total_steps = self.settings.total_steps(len(job.train))
        self.step = 0
        self.history: list[dict[str, float]] = []
        # Each step's figures since the last log line. They stay on the device until then.
        self.unlogged: list[dict[str, Tensor]] = []

    def run(self) -> Outcome:
        self._resume()
        self.observer.started(self.step, self.total_steps, self.history)
        self.timed_from = (self.step, time.perf_counter())
        with _termination_notice() as terminating:
            while self.step < self.total_steps:
                self.step += 1
                self._update()
                self._after_update()
                if terminating.is_set():
                    self._save()
                    say(f"Asked to stop: saved step {self.step}. `dvc repro` resumes from there.")
                    raise SystemExit(128 + signal.SIGTERM)
        step = self.step
        if self.settings.final_weights == "best" and len(self.job.valid):
            best = self.checkpoints.load_best()
            self.average.model.load_state_dict(best["average"])
            step = best["step"]
        return Outcome(self.average.model.eval(), step, self.history)

    def _update(self) -> None:
        if not self.model.training:
            self.model.train()
        sums: dict[str, Any] = defaultdict(float)
        count = 0
        parts = microbatches(self.job.train, self.settings, self.job.seed, self.step, self.device)
        for batch, rng in parts:
            with autocast(self.device, self.settings.mixed_precision):
                loss = self.job.task.loss(self.model, batch, rng)
            loss.total.backward()
            count += loss.count
            for name, value in {"loss": loss.total, **loss.parts}.items():
                sums[name] += value.detach().float()
        gradients = [weight.grad for weight in self.parameters if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients) / count
        limit = self.settings.clip_norm or math.inf
        # One pass both averages over the examples and clips.
        torch._foreach_mul_(gradients, (limit / norm).clamp(max=1) / count)
        self.optimizers.step(learning_rate_at(self.step, self.total_steps, self.settings))
        self.average.update(self.step)
        means = {name: total / count for name, total in sums.items()}
        self.unlogged.append({**means, "gradient_norm": norm})

    def _due(self, interval: int) -> bool:
        return self.step % interval == 0 or self.step == self.total_steps

    def _after_update(self) -> None:
        if self._due(self.settings.log_every_steps):
            self._log()
        if self.average.model.training:
            self.average.model.eval()
        with torch.no_grad():
            if self._due(self.settings.validate_every_steps) and len(self.job.valid):
                self._validate()
            self.observer.stepped(self.step, self.average.model)
        if self._due(self.settings.checkpoint_every_steps):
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
        scores = self.job.task.validate(self.average.model, batches)
        if not math.isfinite(scores["loss"]):
            raise self._diverged("validation loss", self.step)
        if all(scores["loss"] < row.get("valid_loss", math.inf) for row in self.history):
            best = {"step": self.step, "average": self.average.model.state_dict()}
            self.checkpoints.save_best(best)
        self._record({f"valid_{name}": score for name, score in scores.items()})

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
        if not all(weight.isfinite().all() for weight in self.parameters):
            raise self._diverged("model", self.step)
        state = {
            "step": self.step,
            "model": self.model.state_dict(),
            "average": self.average.model.state_dict(),
            "optimizers": self.optimizers.state_dict(),
            "history": self.history,
            "unlogged": self.unlogged,
        }
        self.checkpoints.save(self.step, state)

    def _resume(self) -> None:
        if (state := self.checkpoints.latest()) is None:
            return
        self.step, self.history = state["step"], state["history"]
        self.model.load_state_dict(state["model"])
        self.average.model.load_state_dict(state["average"])
        self.optimizers.load_state_dict(state["optimizers"])
        self.unlogged = [
            {name: value.to(self.device) for name, value in row.items()}
            for row in state["unlogged"]
        ]
        say(f"Resuming from step {self.step} of {self.total_steps}.")
