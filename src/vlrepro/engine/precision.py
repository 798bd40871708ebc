"""Which arithmetic runs in less than float32: what training needs, and never a score."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

_LOCK = threading.Lock()
_wishes: list[Callable[[], None]] = []  # the caller's own switches, then those of each open block


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Where it is emulated it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def training_dtype(device: torch.device, is_mixed: bool) -> torch.dtype:
    if is_mixed and has_bfloat16(device):
        return torch.bfloat16
    return torch.float16 if is_mixed and device.type == "cuda" else torch.float32


def autocast(
    device: torch.device, dtype: torch.dtype, **options: Any
) -> AbstractContextManager[Any]:
    return (
        nullcontext() if dtype == torch.float32 else torch.autocast(device.type, dtype, **options)
    )


def _switches() -> list[Any]:
    backends: Any = torch.backends
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]


def _set(matmul: str, precisions: list[str]) -> None:
    """torch has older switches too, and refuses to go on if they disagree with the newer."""
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = precisions[-1] == "tf32"
    for switch, precision in zip(_switches(), precisions, strict=True):
        switch.fp32_precision = precision


def allow_tf32(is_allowed: bool) -> None:
    on_cuda = "tf32" if is_allowed else "ieee"
    _set("high" if is_allowed else "highest", [on_cuda, "ieee", on_cuda, on_cuda])


@contextmanager
def tf32(is_allowed: bool) -> Iterator[None]:
    """The switches hold for the whole process, so the last thread to leave puts them back."""
    wish = partial(allow_tf32, is_allowed)
    with _LOCK:
        if not _wishes:
            before = [switch.fp32_precision for switch in _switches()]
            matmul = (
                "medium" if before[1] == "bf16" else "high" if before[0] == "tf32" else "highest"
            )
            _wishes.append(partial(_set, matmul, before))
        _wishes.append(wish)
        wish()
    try:
        yield
    finally:
        with _LOCK:
            _wishes.remove(wish)
            (_wishes.pop() if len(_wishes) == 1 else _wishes[-1])()


@contextmanager
def inference() -> Iterator[None]:
    """No gradients, and none of the TF32 that cuDNN uses unless it is told not to."""
    with torch.no_grad(), tf32(False):
        yield


class LossScale:
    """Keeps float16 gradients from vanishing (Micikevicius et al. 2018).

    `torch.amp.GradScaler` makes the host wait at every step of an optimiser that is not fused.
    """

    _LEAST, _MOST, _STEPS_TO_GROW = 2.0**-16, 2.0**24, 2000

    def __init__(self, value: float, device: torch.device, good_steps: int = 0) -> None:
        self.value = torch.tensor(value, device=device)
        self._good_steps = torch.tensor(good_steps, device=device)

    def can_fall(self) -> Tensor:
        return self.value > self._LEAST

    def update(self, overflowed: Tensor) -> None:
        good_steps = (self._good_steps + 1) * ~overflowed
        grows = good_steps == self._STEPS_TO_GROW
        factor = torch.where(overflowed, 0.5, 1.0 + grows)
        self.value = (self.value * factor).clamp(self._LEAST, self._MOST)
        self._good_steps = good_steps * ~grows

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value.item(), "good_steps": self._good_steps.item()}
