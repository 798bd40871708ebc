"""What this machine has, and what is wrong with it."""

import os
import platform
import shutil
import sysconfig
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from vlrepro.engine.device import choose_device, named_device, require_usable_gpus
from vlrepro.engine.gpus import gpu_properties, install_command
from vlrepro.engine.launch import read_cluster
from vlrepro.engine.precision import training_dtype
from vlrepro.errors import UserError
from vlrepro.io.provenance import describe_machine, driver_version

_SHARED_MEMORY = Path("/dev/shm")


@dataclass
class Examination:
    device: str = "cpu"
    machine: dict[str, Any] = field(default_factory=dict)
    problems: list[str] = field(default_factory=list)  # each with its fix
    notes: list[str] = field(default_factory=list)  # of what only some uses need


def memory_gib() -> float:
    return os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30


def examine() -> Examination:
    found = Examination(notes=_missing_tools())
    found.machine = {
        "processor": describe_machine(),
        "memory": f"{memory_gib():.0f} GiB",
        "python": platform.python_version(),
        "torch": torch.__version__,
        "driver": driver_version(),
        "gpus": [f"{gpu.name}, {gpu.total_memory / 2**30:.0f} GiB" for gpu in gpu_properties()],
    }
    try:
        require_usable_gpus()
        device, processes = choose_device(), read_cluster().processes
    except UserError as error:
        found.problems.append(str(error))
        return found
    found.device, dtype = device.type, training_dtype(device, is_mixed=True)
    found.machine |= {"processes": processes, "mixed_precision": str(dtype).partition(".")[2]}
    if device.type == "cpu" and driver_version() and not named_device():
        fix = f"It is built without CUDA. Run `{install_command('auto')}`."
        if torch.version.cuda:
            fix = "Check CUDA_VISIBLE_DEVICES, and that a container or a job is given the GPU."
        found.problems.append(f"The driver has a GPU, but torch sees none. {fix}")
    is_sharing = device.type == "cuda" and processes > 1 and _SHARED_MEMORY.is_dir()
    if is_sharing and shutil.disk_usage(_SHARED_MEMORY).total < 2**28:
        found.problems.append(
            f"{_SHARED_MEMORY} is too small for NCCL to pass gradients through. Start the "
            "container with --shm-size 2g."
        )
    return found


def _missing_tools() -> list[str]:
    absent = [name for name in ("dvc", "mlflow") if not find_spec(name)]
    has_compiler = any(map(shutil.which, (os.environ.get("CXX", "g++"), "clang++")))
    has_headers = Path(sysconfig.get_path("include"), "Python.h").is_file()
    notes = {
        f"`dvc repro` needs {' and '.join(absent)}. Run `make install`.": absent,
        "Projects need git. Install it.": not shutil.which("git"),
        "train.compile needs a C++ compiler. Install g++.": not has_compiler,
        "train.compile needs Python's headers. Install python3-dev.": not has_headers,
    }
    return [note for note, holds in notes.items() if holds]
