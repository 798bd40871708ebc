"""What NVIDIA's driver says of this machine, whether or not torch can use it."""

import re
import subprocess
from functools import cache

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
