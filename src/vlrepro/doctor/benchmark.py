"""How fast one device trains the U-Nets of the presets for GPUs, on random inputs."""

import gc
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from vlrepro.config.params import parse_yaml, validate
from vlrepro.doctor.machine import memory_gib
from vlrepro.engine.batches import micro_batch_size
from vlrepro.engine.ema import EMA
from vlrepro.engine.gpus import least_gib
from vlrepro.engine.gradients import Gradients, Objective
from vlrepro.engine.memory import META, AsOnCuda, estimate, halvings
from vlrepro.engine.optimizers import Optimizers
from vlrepro.engine.precision import tf32, training_dtype
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.settings import TrainSettings
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.settings import Params
from vlrepro.families.text_to_image.workloads import denoising
from vlrepro.nn.layers import product
from vlrepro.project.presets import render_preset

PRESETS = "gpu", "conceptual-captions", "imagen"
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


def _flops(params: Params, name: str) -> int:
    """Count the FLOPs of one example's passes, without what gradient checkpointing repeats."""
    with META:
        work: Any = denoising(params, name)
        batch = work.batch(1)
    with AsOnCuda(), FlopCounterMode(display=False) as counter:
        work.task.loss(work.model, batch, Randomness.of([0])).total.backward()
    return counter.get_total_flops()


def _fitting(params: Params, name: str, device: torch.device) -> tuple[Any, float]:
    """Return settings with the largest microbatch that fits, up to the preset's, and its GiB."""
    preset, on_gpu = params.unets[name].train, device.type == "cuda"
    most = micro_batch_size(preset, 8 if preset.sharded else 1) if on_gpu else 2
    room = 0.85 * (least_gib() or memory_gib() / 2) if on_gpu else memory_gib() / 3
    for size in (most, *halvings(most)):
        settings = replace(preset, batch_size=2 * size, accumulation=2)
        with META:
            work = denoising(params, name)
        if (gib := sum(estimate(work, settings, 1).values()) / 2**30) <= room:
            return settings, gib
    return None, gib


def measure(params: Params, name: str, device: torch.device, peak: float) -> dict[str, Any]:
    settings: TrainSettings | None
    settings, gib = _fitting(params, name, device)
    if settings is None:
        return {"skipped": f"it takes {gib:.0f} GiB"}
    size, design = settings.batch_size // 2, params.unets[name]
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    with device:
        work = denoising(params, name)
        batch, rng = work.batch(size), Randomness.of(range(size))
    model = work.model
    assert model is not None
    gradients = Gradients(Objective(model, work.task, settings), settings, device)
    optimizers, ema = Optimizers(model, settings), EMA(model, settings.averaging_power)
    if gradients.needs_rehearsal:
        gradients.rehearse(batch, rng)

    def passes() -> None:
        gradients.compute([(batch, rng, True)])

    def step() -> None:
        passes()
        with tf32(settings.mixed_precision):
            optimizers.step(1e-5, gradients.overflowed)
        ema.update(100)

    # The preset's whole batch has one update, however many microbatches it takes.
    more = design.train.batch_size / size - 1
    seconds = (_seconds(step, device) + more * _seconds(passes, device)) / design.train.batch_size
    shape = 3, design.image_size, design.image_size
    noise = _seconds(lambda: rng.normal("noise", shape, device), device) * (1 + bool(design.lowres))
    return {
        "million_weights": round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1),
        "microbatch": size,
        "examples_per_second": round(1 / seconds, 2),
        "peak_share": round(_flops(params, name) / seconds / peak, 3),
        "noise_share": round(noise / size / seconds, 3),
        "gib": round(torch.cuda.max_memory_allocated(device) / 2**30, 2)
        if device.type == "cuda"
        else None,
        "estimated_gib": round(gib, 2),
    }


def benchmark(device: torch.device) -> Iterator[dict[str, Any]]:
    peak = peak_flops(device)
    for preset in PRESETS:
        text = render_preset(find_family("text-to-image"), preset)
        params = validate(Params, parse_yaml(text, preset), preset)
        for name in params.cascade:
            gc.collect()  # the network before must not count towards this one's memory
            figures = measure(params, name, device, peak)
            yield {"network": f"{preset} {name}", "peak_tflops": round(peak / 1e12, 2), **figures}
