"""Extracts MediaPipe's keypoints from videos, at one frame rate whatever the camera's.

MediaPipe needs an older protobuf than MLflow does. So it is installed in the user's cache, and
`holistic.py` runs there as a script. Any edit to that script has every video extracted again.
"""

import os
import shutil
import subprocess
import sys
import tempfile
import threading
from collections.abc import Mapping, Sequence
from functools import cache
from pathlib import Path

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError, say
from vlrepro.families.sign import holistic
from vlrepro.families.sign.clips import interpolate
from vlrepro.io.files import (
    atomic_write,
    cache_folder,
    hash_file,
    hash_value,
    share_file,
    write_text,
)
from vlrepro.io.locks import file_lock
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress

FRAMES_PER_SECOND = 30
SUFFIXES = (
    *(".mp4", ".m4v", ".mov", ".mkv", ".webm", ".avi", ".mpg"),
    *(".mpeg", ".mts", ".wmv", ".3gp", ".ogv", ".flv", ".gif"),
)
# Later versions of MediaPipe do not carry the weights.
PINS = (
    "mediapipe==0.10.14",
    "absl-py==2.5.1",
    "attrs==26.1.0",
    "av==18.1.1",
    "numpy==1.26.4",
    "protobuf==4.25.9",
)
_SETTING_UP = threading.Lock()
Extracted = Mapping[str, np.ndarray]  # what `holistic.py` saves


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def extract_all(videos: Sequence[Path], kept: Path, out: Path) -> None:
    """Put each video's keypoints, or the reason why it has none, in `out` under its hash.

    The results are also `kept` in another folder, so that no video is extracted twice.
    """
    kept /= hash_value([PINS, hash_file(Path(holistic.__file__)), FRAMES_PER_SECOND])[:12]

    def result_of(item: tuple[str, Path]) -> Path:
        digest, video = item
        array, reason = kept / f"{digest}.npy", kept / f"{digest}.txt"
        if not (array.exists() or reason.exists()):
            try:
                keypoints = keypoints_of(extract(video))
                with atomic_write(array) as file:
                    np.save(file, keypoints)
            except Rejected as why:
                write_text(reason, str(why))
        return array if array.exists() else reason

    distinct = dict(zip(ordered_map(hash_file, videos), videos, strict=True))
    with (
        file_lock(kept / ".lock", "extracting"),
        Progress("Extracting keypoints", len(distinct)) as progress,
    ):
        for done, result in enumerate(ordered_map(result_of, distinct.items()), start=1):
            share_file(result, out / result.name)
            progress.update(done)


def stored_keypoints(folder: Path, video: Path) -> np.ndarray:
    """Return the keypoints that `extract_all` left in `folder`, or raise `Rejected`."""
    digest = hash_file(video)
    array, reason = folder / f"{digest}.npy", folder / f"{digest}.txt"
    if reason.exists():
        raise Rejected(reason.read_text("utf-8"))
    if not array.exists():
        raise UserError(f"{video} has changed since its keypoints were taken. Run `dvc repro`.")
    return np.load(array, mmap_mode="r")


def extract(video: Path) -> Extracted:
    """Run MediaPipe on a video. Raise `Rejected` for one that is broken or shows no person."""
    python, packages = extractor()
    variables = {name: text for name, text in os.environ.items() if not name.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch, "out.npz")
        result = subprocess.run(
            # With -S and -P it sees only those packages, and none of the project's.
            [python, "-S", "-P", holistic.__file__, video.resolve(), out],
            env=variables | {"PYTHONPATH": str(packages)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            lines = result.stderr.strip().splitlines()
            reason = lines[-1][:200] if lines else "it was killed"
            raise UserError(
                f"MediaPipe failed on {video} ({reason}). Try again, or without that video. If all "
                f"fail, delete {packages}, which is then set up anew."
            )
        if reason := result.stdout.strip():
            raise Rejected(reason)
        with np.load(out) as saved:
            return dict(saved)


def keypoints_of(extracted: Extracted, has_square_pixels: bool = True) -> np.ndarray:
    """Resample extracted points to `FRAMES_PER_SECOND`, as an array of (frames, 543, 4).

    With square pixels, the unit is the image's height. Without, x is a fraction of its width.
    """
    times, points = extracted["times"], extracted["points"]
    wanted = np.arange(int(times[-1] * FRAMES_PER_SECOND + 0.5) + 1) / FRAMES_PER_SECOND
    places = np.interp(wanted, times, np.arange(len(times)))
    between, nearest = interpolate(points, places), points[places.round().astype(int)]
    aspect = extracted["aspect"] if has_square_pixels else 1
    scale = np.array([aspect, 1, aspect, 1], np.float32)
    return np.where(np.isnan(between), nearest, between) * scale


@cache
def extractor() -> tuple[str, Path]:
    """Return an interpreter for MediaPipe and the folder of its packages, installing them once."""
    python = _find_python()
    version = subprocess.check_output([python, "-c", "import sys; print(sys.version_info[:2])"])
    folder = cache_folder() / "mediapipe" / hash_value([PINS, version.decode()])[:12]
    with _SETTING_UP:
        if not folder.is_dir():
            with file_lock(folder.parent / ".lock", "setting up MediaPipe"):
                if not folder.is_dir():  # another process may have installed it meanwhile
                    say(f"Setting up MediaPipe in {folder}, once. It takes about 300 MB.")
                    _install(python, folder)
    return python, folder


def _find_python() -> str:
    if sys.version_info < (3, 13):
        return sys.executable
    if found := shutil.which("python3.12") or shutil.which("python3.11"):
        return found
    raise UserError(
        "Reading video needs MediaPipe, which needs Python 3.11 or 3.12. Put python3.12 on the "
        "PATH; the project itself can stay as it is."
    )


def _install(python: str, folder: Path) -> None:
    """Install the pinned packages. `folder` appears only once they are complete."""
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial") as scratch:
        target, pip = Path(scratch, "packages"), Path(scratch, "bin", "pip")
        options = "--no-deps", "--only-binary=:all:", "--no-compile", "--retries=1"
        commands = (
            [python, "-m", "venv", scratch],  # for its pip, since the project may have none
            [str(pip), "install", *options, "--target", str(target), *PINS],
        )
        for command in commands:
            result = subprocess.run(command, capture_output=True, text=True, errors="replace")
            if result.returncode:
                reason = (result.stderr or result.stdout).strip().splitlines()[-1][:200]
                raise UserError(
                    f"MediaPipe, which reads video, could not be installed ({reason}). Check that "
                    f"pip reaches its index, or copy {folder} from a like machine where it did."
                )
        target.rename(folder)
