"""Runs a command and measures it with all its processes."""

import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import psutil


@dataclass(frozen=True)
class Usage:
    seconds: float
    cores: float  # processor time over wall time
    peak_mb: float  # resident
    peak_own_mb: float  # without mapped files, which the system can drop at will


def _processor_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def measure(
    command: Sequence[object], folder: Path, variables: Mapping[str, str] | None = None
) -> Usage:
    started, used = time.perf_counter(), _processor_seconds()
    peak = peak_own = 0
    with tempfile.TemporaryFile("w+") as log:
        words = list(map(str, command))
        process = psutil.Popen(words, cwd=folder, env=variables, stdout=log, stderr=log)
        while process.poll() is None:
            with suppress(psutil.Error):
                parts = [p.memory_info() for p in (process, *process.children(recursive=True))]
                peak = max(peak, sum(part.rss for part in parts))
                peak_own = max(peak_own, sum(part.rss - part.shared for part in parts))
            with suppress(psutil.TimeoutExpired):
                process.wait(0.1)
        if process.returncode:
            log.seek(0)
            sys.exit(f"{log.read()}\n`{' '.join(words)}` failed.")
    seconds = time.perf_counter() - started
    return Usage(seconds, (_processor_seconds() - used) / seconds, peak / 1e6, peak_own / 1e6)


def new_project(folder: Path, source: Path | str, *changes: str, preset: str = "default") -> Path:
    flags = [flag for change in changes for flag in ("--set", change)]
    command = [sys.executable, "-m", "vlrepro", "init", folder, "--data", source, *flags]
    subprocess.run([*command, "--preset", preset], check=True, capture_output=True)
    return folder


def measure_stage(project: Path, name: str, *arguments: str) -> Usage:
    """The stage's own process, from start to exit: without DVC, but with imports and tracking."""
    return measure(
        [sys.executable, "-m", "vlrepro.cli.stage", "text-to-image", name, *arguments], project
    )


def megabytes(folder: Path) -> float:
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file()) / 1e6
