"""Chooses the hardware and sets it up for repeatable, fast arithmetic."""

import ctypes
import os
import platform
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch

from vlrepro.errors import UserError, first_line


def choose_device() -> torch.device:
    """`VLREPRO_DEVICE`, else CUDA, else MPS, else the CPU."""
    name = os.environ.get("VLREPRO_DEVICE", "").strip().lower()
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


def claim_device() -> torch.device:
    """`choose_device`, plus settings for the whole process. For stages, never for library code."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    device = choose_device()
    if device.type == "cuda":
        torch.use_deterministic_algorithms(True)
    _keep_freed_memory()
    return device


def _keep_freed_memory() -> None:
    """By default glibc hands large blocks back, and each step pays to fault them in again."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold = -1, -3  # from malloc.h
        libc = ctypes.CDLL(None)
        libc.mallopt(mmap_threshold, 32 * 2**20)
        libc.mallopt(trim_threshold, 2**30)


def autocast(device: torch.device, enabled: bool) -> AbstractContextManager[Any]:
    """bfloat16 on GPUs that have it. Most CPUs emulate it slowly, and float16 overflows."""
    if enabled and device.type == "cuda" and torch.cuda.is_bf16_supported(False):
        return torch.autocast("cuda", dtype=torch.bfloat16)
    return nullcontext()
