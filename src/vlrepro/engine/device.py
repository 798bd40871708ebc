"""Chooses the hardware and sets it up for repeatable, fast arithmetic."""

import os
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from typing import Any

import torch

from vlrepro.engine.allocator import keep_freed_memory
from vlrepro.errors import UserError, first_line


def named_device() -> str:
    return os.environ.get("VLREPRO_DEVICE", "").strip().lower()


def choose_device() -> torch.device:
    """`VLREPRO_DEVICE`, else CUDA, else MPS, else the CPU."""
    name = named_device()
    if not name:
        if torch.cuda.is_available():
            return torch.device("cuda")
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(
            f"VLREPRO_DEVICE={name} cannot be used ({first_line(error)}). "
            "Set it to cpu, mps, cuda or cuda:N, or unset it."
        ) from None


def claim_device(deterministic: bool = True, tf32: bool | None = None) -> torch.device:
    """`choose_device`, plus settings for the whole process. For stages, never for library code."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    device = choose_device()
    if device.type == "cuda":
        torch.use_deterministic_algorithms(deterministic)
        torch.backends.cudnn.benchmark = not deterministic
        # By default it also fills every new tensor, which costs a pass over each.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        if tf32 is not None:
            torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = tf32
    keep_freed_memory()
    return device


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """`tensor.to(device)`, but the host does not wait for a GPU's queue to empty."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def seed_generator(device: torch.device, seed: int) -> None:
    """`torch.manual_seed` also queues a call, with a stack trace, for each absent device."""
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def describe_hardware(device: torch.device) -> str:
    """What, beside code, params and data, decides how numbers are rounded."""
    if device.type == "cuda":
        return f"{torch.cuda.get_device_name(device)}, torch {torch.__version__}"
    kind = torch.backends.cpu.get_cpu_capability() + (", bfloat16" if has_bfloat16(device) else "")
    threads = f" ({kind}, threads: {torch.get_num_threads()})" if device.type == "cpu" else ""
    return f"{device.type}{threads}, torch {torch.__version__}"


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has a class for it.
        says_so = re.search("out of memory|can't allocate memory|bad_alloc", str(error))
        if not (says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise UserError(f"Out of memory. {advice}") from None


def has_bfloat16(device: torch.device) -> bool:
    """In hardware. Where it is emulated it is several times slower than float32."""
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(False)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


def autocast(device: torch.device, enabled: bool) -> AbstractContextManager[Any]:
    """bfloat16 or nothing, because float16 overflows."""
    if enabled and has_bfloat16(device):
        return torch.autocast(device.type, dtype=torch.bfloat16)
    return nullcontext()
