"""What NVIDIA's driver says of this machine, whether or not torch can use it."""

import os
import platform
import re
import subprocess
import sys
from collections.abc import Container, Iterable, Mapping
from contextlib import suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from vlrepro.io.files import hash_file, hash_value
from vlrepro.io.git import git
from vlrepro.io.parallel import core_count

AFFECTS_RESULTS = False


def _of_each_gpu(field: str) -> list[str]:
    command = ["nvidia-smi", f"--query-gpu={field}", "--format=csv,noheader"]
    try:
        answer = subprocess.run(command, capture_output=True, text=True, timeout=60, check=True)
    except (OSError, subprocess.SubprocessError):
        return []
    return answer.stdout.split()


@cache
def driver_version() -> str | None:
    """None without a driver that has a GPU."""
    return next(iter(_of_each_gpu("driver_version")), None)


def compute_capabilities() -> list[float]:
    """The compute capability of each GPU, such as 8.6. Drivers before 510 tell none."""
    return [float(text) for text in _of_each_gpu("compute_cap") if re.fullmatch(r"\d+\.\d", text)]


def with_driver(gpu: str) -> str:
    return f"{gpu}, driver {driver_version() or 'unknown'}"


PACKAGE = Path(__file__).resolve().parents[1]
SOURCE = PACKAGE.parent  # in a project, its src/
# Set by a sweep, whose runs log to the real project and keep their checkpoints apart from its own.
ROOT_VARIABLE, WORK_VARIABLE = "VLREPRO_INTERNAL_ROOT", "VLREPRO_INTERNAL_WORK"
VERIFY_VARIABLE = "VLREPRO_INTERNAL_VERIFY"  # set in the stand-in of `vlrepro verify`
DECIDE_RESULTS = ("torch", "torchvision", "numpy", "scipy", "pillow", "transformers", "tokenizers")
_DECIDE_SOME = ("diffusers", "peft")  # only for the models whose code imports them


def nearest_dvc_root(start: Path = Path()) -> Path:
    here = start.absolute()
    return next((folder for folder in (here, *here.parents) if (folder / ".dvc").is_dir()), here)


def repository_root(project: Path) -> Path:
    """Git's, or DVC's for a project without git."""
    return Path(git(project, "rev-parse", "--show-toplevel", check=False) or nearest_dvc_root())


def persistent_root() -> Path:
    """The real DVC root, also for a queued experiment, which runs in a temporary copy."""
    named = os.environ.get(ROOT_VARIABLE) or os.environ.get("DVC_ROOT")
    return Path(named or nearest_dvc_root()).resolve()


def persistent_folder() -> Path:
    """The working folder's place under the real root."""
    return persistent_root() / Path.cwd().relative_to(nearest_dvc_root())


def work_folder() -> Path:
    return Path(os.environ.get(WORK_VARIABLE) or persistent_folder() / "work")


def is_verifying() -> bool:
    return VERIFY_VARIABLE in os.environ


def hash_source() -> str:
    """Of every byte of the code that a stage can run."""
    files = SOURCE.rglob("*.py")
    return hash_value({file.relative_to(SOURCE).as_posix(): hash_file(file) for file in files})


def _processor() -> str:
    with suppress(OSError):
        if found := re.search(r"^model name\s*: (.+)", Path("/proc/cpuinfo").read_text(), re.M):
            return found[1].strip()
    return platform.processor() or platform.machine()


def machine_facts() -> dict[str, Any]:
    """What decides how this stage rounds, as far as it can be told without loading torch."""
    facts: dict[str, Any] = {"processor": _processor(), "cores": core_count()}
    if torch := sys.modules.get("torch"):
        facts["instructions"] = torch.backends.cpu.get_cpu_capability()
        facts["threads"] = torch.get_num_threads()
        if torch.cuda.is_initialized():
            facts["gpu"] = with_driver(torch.cuda.get_device_name())
        elif torch.backends.mps.is_available() and torch.mps.driver_allocated_memory():
            facts["gpu"] = "mps"
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            facts["processes"] = torch.distributed.get_world_size()
    return facts


def describe_machine(facts: Mapping[str, Any] | None = None) -> str:
    """In one line. By default, this one."""
    parts = (facts or machine_facts()).items()
    return ", ".join(f"{name}: {fact}" if isinstance(fact, int) else fact for name, fact in parts)


def installed_versions(names: Iterable[str]) -> dict[str, str]:
    """Without a build's suffix. A model may be opened where only some are installed."""
    versions = {}
    for name in names:
        with suppress(PackageNotFoundError):
            versions[name] = version(name).partition("+")[0]
    return versions


def deciding_versions(imported: Container[str] = ()) -> dict[str, str]:
    return installed_versions([*DECIDE_RESULTS, *(n for n in _DECIDE_SOME if n in imported)])


def package_versions() -> dict[str, str]:
    names = (*DECIDE_RESULTS, "dvc", "mlflow")
    return {"python": platform.python_version(), **{name: version(name) for name in names}}


def git_commit() -> str | None:
    return git(Path.cwd(), "rev-parse", "HEAD", check=False) or None
