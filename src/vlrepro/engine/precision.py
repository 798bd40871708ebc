"""Mixed precision, TF32 and loss scaling. Training may use them, and scoring never does."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor

_LOCK = threading.Lock()
# Each sets the TF32 switches: first to the caller's own values, then as each open `tf32` asks.
_requests: list[Callable[[], None]] = []


def has_bfloat16(device: torch.device) -> bool:
    """Say whether the hardware has bfloat16. Emulated, it is several times slower than float32."""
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
    """Return `torch.autocast`, or a context that does nothing for float32."""
    if dtype == torch.float32:
        return nullcontext()
    return torch.autocast(device.type, dtype, **options)


def _switches() -> list[Any]:
    backends: Any = torch.backends
    return [backends.cuda.matmul, backends.mkldnn.matmul, backends.cudnn.conv, backends.cudnn.rnn]


def _set(matmul: str, precisions: list[str]) -> None:
    """Set torch's old and new switches together, since it refuses to go on if they disagree."""
    torch.set_float32_matmul_precision(matmul)
    torch.backends.cudnn.allow_tf32 = precisions[-1] == "tf32"
    for switch, precision in zip(_switches(), precisions, strict=True):
        switch.fp32_precision = precision


def allow_tf32(is_allowed: bool) -> None:
    on_cuda = "tf32" if is_allowed else "ieee"
    _set("high" if is_allowed else "highest", [on_cuda, "ieee", on_cuda, on_cuda])


def _snapshot() -> Callable[[], None]:
    """Return a function that restores the switches to their present values."""
    precisions = [switch.fp32_precision for switch in _switches()]
    on_cuda, on_cpu = precisions[:2]
    matmul = "highest"
    if on_cpu == "bf16":
        matmul = "medium"
    elif on_cuda == "tf32":
        matmul = "high"
    return partial(_set, matmul, precisions)


@contextmanager
def tf32(is_allowed: bool) -> Iterator[None]:
    """Allow or forbid TF32 inside the block.

    The switches hold for the whole process, so the last thread to leave restores them.
    """
    request = partial(allow_tf32, is_allowed)
    with _LOCK:
        if not _requests:
            _requests.append(_snapshot())
        _requests.append(request)
        request()
    try:
        yield
    finally:
        with _LOCK:
            _requests.remove(request)
            restore = _requests.pop() if len(_requests) == 1 else _requests[-1]
            restore()


@contextmanager
def inference() -> Iterator[None]:
    """Turn off gradients, and the TF32 that cuDNN uses by default."""
    with torch.no_grad(), tf32(False):
        yield


class LossScale:
    """Keeps float16 gradients from vanishing (Micikevicius et al. 2018).

    `torch.amp.GradScaler` makes the host wait at every step of an optimiser that is not fused.
    """

    _LEAST = 2.0**-16
    _MOST = 2.0**24
    _STEPS_TO_GROW = 2000

    def __init__(self, value: float, device: torch.device, good_steps: int = 0) -> None:
        self.value = torch.tensor(value, device=device)
        self._good_steps = torch.tensor(good_steps, device=device)

    def can_fall(self) -> Tensor:
        return self.value > self._LEAST

    def update(self, overflowed: Tensor) -> None:
        """Halve the scale after an overflow, and double it after enough steps without one."""
        good_steps = (self._good_steps + 1) * ~overflowed
        grows = good_steps == self._STEPS_TO_GROW
        factor = torch.where(overflowed, 0.5, 1.0 + grows)
        self.value = (self.value * factor).clamp(self._LEAST, self._MOST)
        self._good_steps = good_steps * ~grows

    def state_dict(self) -> dict[str, Any]:
        return {"value": self.value.item(), "good_steps": self._good_steps.item()}
