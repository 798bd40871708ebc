"""Finds out why a machine's GPU cannot be used, and what to do about it."""

import os
import warnings
from importlib.metadata import version
from typing import Any

import torch

from vlrepro.errors import first_line
from vlrepro.io.provenance import compute_capabilities, driver_version

AFFECTS_RESULTS = False
_OLDEST_DRIVER = {"12": 525, "13": 580}  # by the major version of CUDA
# The pinned torch's builds, by their CUDA: the least and most compute capability that each serves.
_BUILDS = {"13.0": (7.5, 12.9), "12.6": (5.0, 9.0)}


def gpu_properties() -> list[Any]:
    """Return the properties of the GPUs that stages would use, or none if CUDA fails."""
    named = os.environ.get("VLREPRO_DEVICE", "").partition(":")[2].strip()
    try:
        numbers = [int(named)] if named else range(torch.cuda.device_count())
        with warnings.catch_warnings(action="ignore"):
            return list(map(torch.cuda.get_device_properties, numbers))
    except Exception:  # its start-up raises whatever its deferred checks do
        return []


def least_gib() -> float | None:
    """Return the memory of the smallest GPU in GiB, or None without a GPU."""
    return min((gpu.total_memory / 2**30 for gpu in gpu_properties()), default=None)


def install_command(backend: str) -> str:
    """Return the command that installs torch's present version, built for another `backend`."""
    pins = (f"{name}=={version(name).partition('+')[0]}" for name in ("torch", "torchvision"))
    options = "--reinstall-package torch --reinstall-package torchvision"
    return f"pip install uv && uv pip install --torch-backend {backend} {options} {' '.join(pins)}"


def _advice(capabilities: list[float]) -> str:
    """Name a build of torch that has kernels for all these GPUs, and the driver that it needs."""
    driver = _driver_number()
    fitting = [
        cuda
        for cuda, (least, most) in _BUILDS.items()
        if all(least <= capability <= most for capability in capabilities)
    ]
    if not fitting:
        return "No build of this torch suits every GPU here. Choose with CUDA_VISIBLE_DEVICES."
    cuda = next((cuda for cuda in fitting if _oldest_driver(cuda) <= driver), fitting[0])
    steps = []
    if driver < _oldest_driver(cuda):
        steps.append(f"Update the driver to {_oldest_driver(cuda)} or newer.")
    if cuda != torch.version.cuda:
        command = install_command(f"cu{cuda.replace('.', '')}")
        steps.append(f"Install torch's build for CUDA {cuda}: `{command}`.")
    return " ".join(steps) or "Install the pinned torch again."


def _driver_number() -> int:
    return int((driver_version() or "0").partition(".")[0])


def _oldest_driver(cuda: str) -> int:
    return _OLDEST_DRIVER.get(cuda.partition(".")[0], 0)


def _runs_on(gpu: Any, architecture: str) -> bool:
    """Say whether the GPU runs kernels that were built for `architecture`.

    Machine code, such as sm_86, serves the rest of its generation, and PTX all later GPUs.
    """
    kind, _, number = architecture.partition("_")
    major, minor = divmod(int(number.rstrip("af")), 10)
    return (gpu.major, gpu.minor) >= (major, minor) and (kind == "compute" or gpu.major == major)


def gpu_fault() -> str | None:
    """Say why this machine's GPUs cannot be used, with the fix. Return None if they can.

    torch counts GPUs without starting CUDA, so it also counts those that it cannot start.
    """
    if not (torch.version.cuda and torch.cuda.device_count()):
        return None
    with warnings.catch_warnings(record=True, action="always") as said:
        is_usable = torch.cuda.is_available()
    if not is_usable:
        driver = driver_version()
        oldest = _oldest_driver(torch.version.cuda)
        if driver and _driver_number() >= oldest:
            cause = first_line(Warning(said[0].message)) if said else "it gives no reason"
            return (
                f"CUDA does not start on this machine's GPU ({cause}). Check `nvidia-smi`, and "
                "restart the machine if its driver was updated."
            )
        return (
            f"This machine's GPU has {f'the driver {driver}' if driver else 'an unusable driver'}, "
            f"but this torch is built for CUDA {torch.version.cuda}, which needs {oldest} or "
            f"newer. {_advice(compute_capabilities())}"
        )
    built = torch.cuda.get_arch_list()
    gpus = gpu_properties()
    for gpu in gpus:
        if built and not any(_runs_on(gpu, architecture) for architecture in built):
            advice = _advice([each.major + each.minor / 10 for each in gpus])
            return (
                f"The {gpu.name} has compute capability {gpu.major}.{gpu.minor}, but this torch "
                f"has kernels only for {', '.join(built)}. {advice}"
            )
    return None
