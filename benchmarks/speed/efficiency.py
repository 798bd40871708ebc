"""How well training uses the processor, and what it spends on anything else."""

import shutil
import tempfile
import time
from collections import Counter
from collections.abc import Callable
from contextlib import chdir
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch import nn

from arithmetic import Peak, count_flops
from project import FAMILY, Project
from vlrepro.engine.fit import Job, Observer, fit
from vlrepro.engine.optimizers import Optimizers
from vlrepro.engine.precision import has_bfloat16
from vlrepro.engine.randomness import Randomness, permutation
from vlrepro.families.text_to_image.cascade import task
from vlrepro.families.text_to_image.cascade import train as stage
from vlrepro.pipeline import training
from vlrepro.pipeline.family import Call

_ROUNDS, _STEPS = 12, 6


class _Alternator(Observer):
    """Steps and bare products take turns, because a shared machine's speed drifts."""

    def __init__(self, peak: Peak, threads: list[int]) -> None:
        self.peak, self.threads = peak, threads
        self.rounds: dict[int, list[tuple[float, float]]] = {count: [] for count in threads}

    def stepped(self, step: int, model: nn.Module) -> None:
        turn, within = divmod(step - 1, _STEPS + 1)
        if within == 0:  # this step may have built kernels for a new number of threads
            self.started_at = time.perf_counter()
        elif within == _STEPS:
            rate = _STEPS / (time.perf_counter() - self.started_at)
            self.rounds[torch.get_num_threads()].append((rate, self.peak.flops_per_second()))
            torch.set_num_threads(self.threads[(turn + 1) % len(self.threads)])


def _rounds(
    job: Job, peak: Peak, dtype: torch.dtype, threads: list[int]
) -> dict[int, list[tuple[float, float]]]:
    """By number of threads: steps a second, each with the FLOP/s of the products after them."""
    steps = _ROUNDS * (_STEPS + 1) * len(threads)
    settings = replace(job.settings, steps=steps, mixed_precision=dtype != torch.float32)
    alternator = _Alternator(peak, threads)
    with tempfile.TemporaryDirectory() as folder:
        fit(replace(job, settings=settings), Path(folder), peak.device, alternator)
    torch.set_num_threads(threads[0])
    return alternator.rounds


def _job(project: Project, name: str) -> Job:
    unet = project.params.unets[name]
    model = stage.new_unet(unet, project.encodings, project.splits["train"], 0)
    return project.job(model, unet)


def _flops_of_a_step(job: Job) -> tuple[int, int]:
    """The network's, forward and backward, and the optimiser's."""
    rows = permutation(len(job.train), "flops")[: job.settings.batch_size]
    rng = Randomness.of(np.arange(len(rows)))
    batch = job.train.batch(rows, rng)
    network = count_flops(lambda: job.task.loss(job.model, batch, rng).total.backward())
    return network, count_flops(lambda: Optimizers(job.model, job.settings).step(0))


def arithmetic(project: Project, name: str) -> dict[str, Any]:
    """NonNegativeInt steps of the U-Net `name`: loading, both passes, the optimiser and the EMA."""
    network, optimizer = _flops_of_a_step(job := _job(project, name))
    most, batch_size = torch.get_num_threads(), job.settings.batch_size

    def figures(dtype: torch.dtype) -> dict[str, float]:
        peak = Peak(project.device, dtype)
        rounds = _rounds(_job(project, name), peak, dtype, sorted({most, 1}, reverse=True))
        per_flop = median(rate / flops for rate, flops in rounds[most])
        pairs = list(zip(rounds[most], rounds[1], strict=True))
        return {
            "examples_per_second": batch_size * median(rate for rate, _ in rounds[most]),
            "peak_gflops": median(flops for _, flops in rounds[most]) / 1e9,
            "peak_share": network * per_flop,
            "peak_share_with_optimizer": (network + optimizer) * per_flop,
            "torch_mm_over_peak": peak.plain_share,
            "speedup_over_one_thread": median(many[0] / one[0] for many, one in pairs),
            "peak_speedup_over_one_thread": median(many[1] / one[1] for many, one in pairs),
        }

    result = {"mflop_per_example": network / batch_size / 1e6, "float32": figures(torch.float32)}
    if has_bfloat16(project.device):
        result["bfloat16"] = figures(torch.bfloat16)
    return result


def phases(project: Project, name: str) -> dict[str, float]:
    """Shares of time in the real stage, as the preset runs it, up to its first checkpoint."""
    seconds: Counter[str] = Counter()
    unet = project.params.unets[name]
    settings = replace(unet.train, steps=unet.train.checkpoint_every_steps)
    unets = {**project.params.unets, name: replace(unet, train=settings)}

    def timed(function: Callable[..., Any], phase: str) -> Any:
        def call(*arguments: Any) -> Any:
            started, result = time.time(), function(*arguments)
            seconds[phase] += time.time() - started
            return result

        return call

    def watched_fit(*arguments: Any) -> Any:
        # The engine books resizing as part of the passes.
        with mock.patch.object(task, "real_images", timed(task.real_images, "resizing")):
            outcome = timed(fit, "all")(*arguments)
        seconds.update(outcome.seconds)
        return outcome

    # An earlier measurement would be resumed.
    shutil.rmtree(project.folder / "work" / f"train@{name}", ignore_errors=True)
    with chdir(project.folder), mock.patch.object(training, "fit", watched_fit):
        params = replace(project.params, unets=unets)
        (declared,) = (each for each in FAMILY.expanded(params) if each.network == name)
        training.run_training(Call(FAMILY, declared, params), stage.training)
    seconds["passes"] -= seconds["resizing"]
    seconds["loading"] += seconds.pop("resizing")
    total = seconds.pop("all")
    shares = {phase: spent / total for phase, spent in seconds.items()}
    chores = shares["loading"] + shares["logging"] + shares["checkpoints"]
    return shares | {
        "loading_logging_and_checkpoints": chores,
        "outside_passes_and_optimizer": 1 - shares["passes"] - shares["optimizer"],
    }
