"""Counts a step's arithmetic, and times bare matrix products to compare it with."""

import time
from collections.abc import Callable
from functools import partial

import torch
from torch.utils.flop_counter import FlopCounterMode

from vlrepro.nn.layers import product


def count_flops(action: Callable[[], object]) -> int:
    """Of products and convolutions. On a CPU, fused attention goes uncounted."""
    known = {}
    if onednn := getattr(torch.ops.mkldnn, "_linear_pointwise", None):
        known[onednn] = lambda left, right, *_, **__: 2 * left[0] * left[1] * right[0]
    with FlopCounterMode(display=False, custom_mapping=known) as counter:
        action()
    return counter.get_total_flops()


def runs_per_second(action: Callable[[], object], device: torch.device, seconds: float) -> float:
    def now() -> float:
        if device.type != "cpu":
            torch.accelerator.synchronize(device)
        return time.perf_counter()

    # In growing bursts, so that a GPU is seldom waited for.
    started, runs = now(), 0
    while not runs or now() - started < seconds:
        for _ in range(burst := runs // 4 + 1):
            action()
        runs += burst
    return runs / (now() - started)


class Peak:
    """The fastest large product that torch offers here, over its libraries and three sizes."""

    def __init__(self, device: torch.device, dtype: torch.dtype) -> None:
        self.device = device
        sides = (2048, 4096, 8192) if device.type == "cuda" else (512, 1024, 2048)
        candidates = []
        for side in sides:
            pair = torch.randn(2, side, side, device=device, dtype=dtype)
            for multiply in (torch.mm, product):
                candidates.append((partial(multiply, *pair), 2 * side**3))
        rates = [max(self._rate(*candidate, 0.05) for _ in range(4)) for candidate in candidates]
        self._fastest = candidates[rates.index(max(rates))]
        self.plain_share = max(rates[::2]) / max(rates)  # what `torch.mm` alone reaches of it

    def _rate(self, action: Callable[[], object], flops: int, seconds: float) -> float:
        return flops * runs_per_second(action, self.device, seconds)

    def flops_per_second(self, seconds: float = 0.5) -> float:
        return self._rate(*self._fastest, seconds)
