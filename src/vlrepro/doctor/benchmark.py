"""How fast one device trains the networks of the presets for GPUs, on random inputs."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from vlrepro.doctor.machine import memory_gib
from vlrepro.doctor.tiny import tiny_families
from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.ema import EMA
from vlrepro.engine.gpus import least_gib
from vlrepro.engine.gradients import Gradients, Objective
from vlrepro.engine.memory import META, AsOnCuda, estimate, halvings
from vlrepro.engine.optimizers import Optimizers
from vlrepro.engine.precision import tf32, training_dtype
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.settings import TrainSettings
from vlrepro.nn.layers import product
from vlrepro.pipeline.estimate import BenchmarkCase
from vlrepro.project.presets import preset_params

_SECONDS = 1.5  # of each timing


def _seconds(work: Callable[[], object], device: torch.device) -> float:
    """Time one call, among enough of them for a GPU's queue to stay full."""
    wait = getattr(torch, device.type).synchronize
    work()
    wait()
    started, calls = time.perf_counter(), 0
    while time.perf_counter() - started < _SECONDS or not calls:
        for _ in range(more := max(calls, 1)):
            work()
        calls += more
        wait()
    return (time.perf_counter() - started) / calls


def peak_flops(device: torch.device) -> float:
    """Measure the FLOP/s of a large matrix product, in the precision that training has."""
    side = 8192 if device.type == "cuda" else 2048
    matrix = torch.randn(side, side, device=device).to(training_dtype(device, is_mixed=True))
    return 2 * side**3 / _seconds(lambda: product(matrix, matrix), device)


def _flops(case: BenchmarkCase) -> int:
    """Count the FLOPs of one example's passes, without what gradient checkpointing repeats."""
    with META:
        work: Any = case.workload()
        batch = work.batch(1)
    with AsOnCuda(), FlopCounterMode(display=False) as counter:
        work.task.loss(work.model, batch, Randomness.of([0])).total.backward()
    return counter.get_total_flops()


def _largest_that_fits(
    case: BenchmarkCase, device: torch.device
) -> tuple[TrainSettings | None, float]:
    """Return settings with the largest microbatch that fits, up to the preset's, and its GiB."""
    preset, on_gpu = case.settings, device.type == "cuda"
    most = micro_batch_size(preset, 8 if preset.sharded else 1) if on_gpu else 2
    room = 0.85 * (least_gib() or memory_gib() / 2) if on_gpu else memory_gib() / 3
    for size in (most, *halvings(most)):
        settings = replace(preset, batch_size=2 * size, accumulation=2)
        with META:
            work = case.workload()
        if (gib := sum(estimate(work, settings, 1).values()) / 2**30) <= room:
            return settings, gib
    return None, gib


def measure(case: BenchmarkCase, device: torch.device, peak: float) -> dict[str, Any]:
    """Time training steps, and compare them with the device's `peak` in FLOP/s."""
    settings, gib = _largest_that_fits(case, device)
    if settings is None:
        return {"skipped": f"it takes {gib:.0f} GiB"}
    size = settings.batch_size // 2
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with device:
        work = case.workload()
        batch, rng = work.batch(size), Randomness.of(range(size))
    model = work.model
    assert model is not None
    gradients = Gradients(Objective(model, work.task, settings), settings, device)
    optimizers, ema = Optimizers(model, settings), EMA(model, settings.averaging_power)
    if gradients.needs_dry_run:
        gradients.dry_run(batch, rng)

    def passes() -> None:
        gradients.compute([(batch, rng, True)])

    def step() -> None:
        passes()
        with tf32(settings.mixed_precision):
            optimizers.step(1e-5, gradients.overflowed)
        ema.update(100)

    # The preset's whole batch has one update, however many microbatches it takes.
    more = case.settings.batch_size / size - 1
    seconds = (_seconds(step, device) + more * _seconds(passes, device)) / case.settings.batch_size
    noise = case.noise_count * _seconds(
        lambda: rng.normal("noise", case.noise_shape, device), device
    )
    return {
        "million_weights": round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1),
        "microbatch": size,
        "examples_per_second": round(1 / seconds, 2),
        "peak_share": round(_flops(case) / seconds / peak, 3),
        "noise_share": round(noise / size / seconds, 3),
        "gib": round(torch.cuda.max_memory_allocated(device) / 2**30, 2)
        if device.type == "cuda"
        else None,
        "estimated_gib": round(gib, 2),
    }


def _cases() -> Iterator[tuple[str, BenchmarkCase]]:
    """Yield every network that a family offers for timing, with its preset's name and its own."""
    for family in tiny_families():
        if family.benchmark:
            cases_of = family.load(family.benchmark)
            for preset in family.benchmark_presets:
                for name, case in cases_of(preset_params(family, preset, [])).items():
                    yield f"{preset} {name}", case


def benchmark(device: torch.device) -> Iterator[dict[str, Any]]:
    """Yield a row of figures for each network."""
    peak = peak_flops(device)
    for name, case in _cases():
        gc.collect()  # the network before must not count towards this one's memory
        figures = measure(case, device, peak)
        yield {"network": name, "peak_tflops": round(peak / 1e12, 2), **figures}
