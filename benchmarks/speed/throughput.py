"""Training throughput of the GPU presets' U-Nets. It needs only torch and einops.

From a checkout: PYTHONPATH=src python benchmarks/speed/throughput.py
"""

import argparse
import gc
import json
from collections.abc import Iterator
from dataclasses import dataclass
from importlib.util import find_spec
from types import SimpleNamespace
from typing import Any

import torch
from torch import nn

from arithmetic import Peak, count_flops, runs_per_second
from peers import Peer, diffusers_unet
from vlrepro.engine.device import claim_device, compile_in_place, describe_hardware
from vlrepro.engine.ema import EMA
from vlrepro.engine.optimizers import Optimizers
from vlrepro.engine.precision import autocast, tf32, training_dtype
from vlrepro.families.text_to_image.cascade.network import UNet, as_outputs
from vlrepro.families.text_to_image.cascade.settings import AuxiliaryLosses, UNetShape

_TOKENS = 24


@dataclass(frozen=True)
class Case:
    image_size: int
    is_super_resolution: bool
    text_width: int
    microbatch: int
    optimizer: str
    shape: UNetShape


def _shape(
    patch: int,
    efficient: bool,
    heads: int,
    context: int,
    levels: list[tuple[int, ...]],
    sketch: int = 0,
    early_head: float = 0,
) -> UNetShape:
    """Each level is its width, its residual blocks and its attention blocks."""
    columns: Any = (*zip(*levels, strict=True), ("both",) * len(levels))
    return UNetShape(
        patch,
        efficient,
        *columns,
        heads,
        context,
        True,
        sketch,
        aids=AuxiliaryLosses(early_head, 0, None),
    )


# The presets, which it would take a YAML library to read, less alignment. A test compares them.
CASES = {
    "gpu base": Case(
        64, False, 512, 128, "muon", _shape(4, False, 6, 256, [(128, 2, 0), (384, 0, 6)], 1024, 0.5)
    ),
    "gpu sr": Case(
        256,
        True,
        512,
        32,
        "muon",
        _shape(4, True, 4, 256, [(192, 2, 0), (256, 2, 2)], early_head=0.5),
    ),
    "conceptual-captions base": Case(
        64,
        False,
        768,
        128,
        "muon",
        _shape(2, False, 8, 512, [(128, 2, 0), (256, 2, 1), (512, 0, 10)], early_head=0.5),
    ),
    "conceptual-captions sr": Case(
        128,
        True,
        768,
        64,
        "muon",
        _shape(2, True, 6, 256, [(128, 2, 0), (256, 3, 0), (384, 4, 2)]),
    ),
}


def _contenders(case: Case, device: torch.device) -> Iterator[tuple[str, nn.Module, str]]:
    yield (
        "vlrepro",
        UNet(case.shape, case.image_size, case.text_width, case.is_super_resolution),
        case.optimizer,
    )
    if find_spec("diffusers") and not case.is_super_resolution:
        shape, ones = case.shape, torch.ones(case.text_width, device=device)
        network = diffusers_unet(
            case.text_width, shape.patch_size, shape.widths, 2, shape.heads, shape.context_width
        )
        yield "diffusers", Peer(network, 0 * ones, ones, shape.patch_size), "adamw"


def measure(
    model: nn.Module, optimizer: str, case: Case, peak: Peak, options: argparse.Namespace
) -> dict[str, Any]:
    """Both passes, clipping, the optimiser and the EMA, on noise that is on the device."""
    device = peak.device
    others = torch.cuda.memory_allocated(device) if device.type == "cuda" else 0
    count = options.batch or (case.microbatch if device.type == "cuda" else 2)
    images = torch.randn(count, 3, case.image_size, case.image_size, device=device)
    levels = torch.randn(count, device=device)
    text = torch.randn(count, _TOKENS, case.text_width, device=device)
    inputs = images, levels, text, torch.ones(count, _TOKENS, dtype=torch.bool, device=device)
    lowres = (images, levels) if case.is_super_resolution else ()
    settings: Any = SimpleNamespace(
        adam_beta2=0.99,
        adam_epsilon=1e-8,
        optimizer=optimizer,
        learning_rate=1e-4,
        weight_decay=0.01,
    )
    optimizers, ema = Optimizers(model.to(device), settings), EMA(model, 16)

    def passes() -> None:
        with autocast(device, training_dtype(device, is_mixed=True)):
            prediction, early, _ = as_outputs(model(*inputs, *lowres))
        output = prediction if early is None else prediction + early
        (output.float() - images).square().mean().backward()

    def step() -> None:
        passes()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        with tf32(True):
            optimizers.step(settings.learning_rate)
        ema.update(100)

    flops = count_flops(passes)
    if options.compile:
        compile_in_place(model)
    for _ in range(3 if device.type == "cuda" else 1):
        step()
    gigabytes = None
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
    rate = runs_per_second(step, device, options.seconds)
    if device.type == "cuda":
        gigabytes = round((torch.cuda.max_memory_allocated(device) - others) / 1e9, 2)
    return {
        "million_weights": round(sum(weight.numel() for weight in model.parameters()) / 1e6, 1),
        "batch": count,
        "gflop_per_image": round(flops / count / 1e9, 2),
        "images_per_second": round(count * rate, 1),
        "peak_share": round(flops * rate / peak.flops_per_second(), 3),
        "gpu_gigabytes": gigabytes,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES, action="append")
    parser.add_argument("--batch", type=int, help="default: the preset's on a GPU, else 2")
    parser.add_argument("--seconds", type=float, default=5, help="of timed steps for each network")
    parser.add_argument("--compile", action="store_true", help="as train.compile: true")
    parser.add_argument("--nondeterministic", action="store_true")
    options = parser.parse_args()
    device = claim_device(not options.nondeterministic)
    dtype = training_dtype(device, is_mixed=True)
    peak = Peak(device, dtype)
    print(f"{describe_hardware(device)}, {dtype}, peak {peak.flops_per_second() / 1e9:.0f} GFLOP/s")
    for name in options.only or CASES:
        for library, model, optimizer in _contenders(CASES[name], device):
            gc.collect()  # the network before must not count towards this one's memory
            figures = measure(model, optimizer, CASES[name], peak, options)
            print(json.dumps({"unet": name, "library": library, **figures}), flush=True)


if __name__ == "__main__":
    main()
