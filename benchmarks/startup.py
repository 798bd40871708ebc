"""Times `generate`, the smoke pipeline and the page, the first two in turn with an earlier commit.

Both `generate` with the earlier commit's smoke model. It needs an idle machine, and Chromium.
"""

import argparse
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from playwright.sync_api import sync_playwright

_ROOT = Path(__file__).resolve().parents[1]


def _start(source: Path, folder: Path, *arguments: object) -> "subprocess.Popen[str]":
    variables = {**os.environ, "PYTHONPATH": str(source), "DVC_NO_ANALYTICS": "1"}
    variables.pop("PYTHONDONTWRITEBYTECODE", None)
    output = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    command = [sys.executable, "-m", *map(str, arguments)]
    return subprocess.Popen(command, cwd=folder, env=variables, **output)


def _finish(process: "subprocess.Popen[str]") -> None:
    said, _ = process.communicate()
    if process.returncode:
        sys.exit(f"{process.args} failed. {said}")


def first_picture(source: Path, scratch: Path) -> float:
    model = scratch / "projects/0/models"
    started, flags = time.perf_counter(), ("--model", model, "--out", "pictures")
    process = _start(source, scratch, "vlrepro", "generate", "red apple", *flags)
    any(line.endswith(".png\n") for line in process.stdout or [])
    seconds = time.perf_counter() - started
    _finish(process)
    return seconds


def smoke_pipeline(source: Path, scratch: Path) -> float:
    project = scratch / "projects" / str(len([*scratch.glob("projects/*")]))
    _finish(_start(source, scratch, "vlrepro", "init", project, "--preset", "smoke"))
    started = time.perf_counter()
    _finish(_start(project / "src", project, "dvc", "repro"))
    return time.perf_counter() - started


def clicks(scratch: Path, model: Path, count: int) -> list[float]:
    """From a click on Draw until a new picture has loaded. The first is just after the start."""
    server, seconds = _start(_ROOT / "src", scratch, "vlrepro", "demo", "--model", model), []
    is_new = "old => [...document.images].some(i => i.naturalWidth && !old.includes(i.src))"
    try:
        address = next(line.split()[1] for line in server.stdout or [] if line.startswith("Open"))
        with sync_playwright() as driver:
            page = driver.chromium.launch(executable_path=shutil.which("chromium")).new_page()
            page.goto(address)
            for number in range(count):
                page.get_by_label("Prompt", exact=True).fill(f"keycap {number}")
                page.wait_for_timeout(3000)  # for the page to load, or the other seeds to come
                old = page.evaluate("[...document.images].map(i => i.src)")
                started = time.perf_counter()
                page.get_by_role("button", name="Draw", exact=True).first.click()
                page.wait_for_function(is_new, arg=old)
                seconds.append(time.perf_counter() - started)
    finally:
        server.terminate()
    return seconds


def _summary(seconds: list[float]) -> str:
    return f"{statistics.median(seconds):.2f} s ({min(seconds):.2f} to {max(seconds):.2f})"


def main(model: Path, commit: str, runs: int) -> None:
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        subprocess.run(["git", "archive", "-o", scratch / "a.tar", commit], cwd=_ROOT, check=True)
        shutil.unpack_archive(scratch / "a.tar", scratch / "earlier")
        sources, model = (scratch / "earlier/src", _ROOT / "src"), model.resolve()
        for measure in (smoke_pipeline, first_picture):
            pairs = [[measure(source, scratch) for source in sources] for _ in range(runs)]
            then, now = map(list, zip(*pairs, strict=True))
            ratio = statistics.median(now) / statistics.median(then)
            print(f"{measure.__name__}: {_summary(now)}, {ratio:.2f} of {_summary(then)}")
        print(f"click to picture: {_summary(clicks(scratch, model, 2 * runs))}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model", type=Path, help="a default model's folder, for the page")
    parser.add_argument("--commit", default="404faca")
    parser.add_argument("--runs", type=int, default=3)
    main(**vars(parser.parse_args()))
