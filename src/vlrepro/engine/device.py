"""Chooses the hardware and sets it up for repeatable, fast arithmetic."""

import os
import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from vlrepro.engine.gpus import gpu_fault
from vlrepro.engine.precision import allow_tf32, has_bfloat16
from vlrepro.engine.startup import keep_freed_memory
from vlrepro.errors import UserError, first_line, say
from vlrepro.io.provenance import with_driver


def named_device() -> str:
    """Return the value of `VLREPRO_DEVICE`, which is empty if it is unset."""
    return os.environ.get("VLREPRO_DEVICE", "").strip().lower()


def _allows_cuda() -> bool:
    return named_device().partition(":")[0] in ("", "cuda")


def uses_cuda() -> bool:
    return _allows_cuda() and torch.cuda.is_available()


def _fault() -> str | None:
    return gpu_fault() if _allows_cuda() else None


def require_usable_gpus() -> None:
    """Refuse GPUs that cannot be used, so that a job that queued for one never runs on the CPU."""
    if fault := _fault():
        raise UserError(f"{fault} To do without the GPU, set VLREPRO_DEVICE=cpu.")


def choose_device() -> torch.device:
    """Return the device in `VLREPRO_DEVICE`, else CUDA, else MPS, else the CPU.

    A GPU comes with its index, since a bare `cuda` means the first GPU in every new thread.
    """
    if not (name := named_device()):
        if fault := _fault():
            say(f"Warning: this runs on the CPU. {fault}")
            return torch.device("cpu")
        if torch.cuda.is_available():
            return torch.device("cuda", torch.cuda.current_device())
        return torch.device("mps" if torch.backends.mps.is_available() else "cpu")
    require_usable_gpus()
    try:
        return torch.empty(1, device=name).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise UserError(
            f"VLREPRO_DEVICE={name} cannot be used ({first_line(error)}). "
            "Set it to cpu, mps, cuda or cuda:N, or unset it."
        ) from None


def claim_device(deterministic: bool = True) -> torch.device:
    """Choose the device, and set the whole process up for it. Only a stage may call this."""
    os.environ.setdefault("CUBLAS_WORKSPACE_CONFIG", ":4096:8")
    require_usable_gpus()
    device = choose_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
        torch.use_deterministic_algorithms(deterministic)
        torch.backends.cudnn.benchmark = not deterministic
        # By default it also fills every new tensor, which costs a pass over each.
        torch.utils.deterministic.fill_uninitialized_memory = False  # type: ignore[attr-defined]
        allow_tf32(False)
    keep_freed_memory()
    return device


def send(tensor: torch.Tensor, device: torch.device) -> torch.Tensor:
    """Move a tensor to the device, without making the host wait for a GPU's queue to empty."""
    if device.type == "cuda" and tensor.device.type == "cpu":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def send_all(batch: Mapping[str, torch.Tensor], device: torch.device) -> dict[str, torch.Tensor]:
    return {name: send(tensor, device) for name, tensor in batch.items()}


def seed_generator(device: torch.device, seed: int) -> None:
    """Seed torch's generators for the CPU and the `device`.

    `torch.manual_seed` is slower: it queues a call, with a stack trace, for each absent device.
    """
    torch.default_generator.manual_seed(seed)
    if device.type == "cuda":
        torch.cuda.manual_seed_all(seed)
    elif device.type == "mps":
        torch.mps.manual_seed(seed)


def describe_hardware(device: torch.device) -> str:
    """Describe what decides how numbers are rounded, beside code, params and data."""
    name = device.type
    if device.type == "cuda":
        name = with_driver(torch.cuda.get_device_name(device))
    elif device.type == "cpu":
        features = torch.backends.cpu.get_cpu_capability()
        if has_bfloat16(device):
            features += ", bfloat16"
        name = f"cpu ({features}, threads: {torch.get_num_threads()})"
    return f"{name}, torch {torch.__version__}"


@contextmanager
def memory_advice(advice: str) -> Iterator[None]:
    """Turn an out-of-memory error on any device into a `UserError` that gives the `advice`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        # Only CUDA has an exception class for it.
        says_so = re.search("out of memory|can't allocate memory|bad_alloc", str(error))
        if not (says_so or isinstance(error, MemoryError | torch.OutOfMemoryError)):
            raise
        raise UserError(f"Out of memory. {advice}") from None


def compile_in_place(model: torch.nn.Module) -> None:
    # Inductor's own layouts fix the attention mask's strides to one length (torch 2.14).
    model.compile(options={"layout_optimization": False})
