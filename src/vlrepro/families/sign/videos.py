"""From a video to MediaPipe's keypoints, at one frame rate whatever the camera's."""

import os
import subprocess
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from vlrepro.data.rows import Rejected
from vlrepro.errors import UserError
from vlrepro.families.sign import holistic
from vlrepro.families.sign.augmentation import at_times
from vlrepro.families.sign.extractor import PINS, extractor
from vlrepro.io.files import atomic_write, hash_file, hash_value, share_file, write_text
from vlrepro.io.locks import file_lock
from vlrepro.io.parallel import ordered_map
from vlrepro.io.progress import Progress

SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".mkv",
    ".webm",
    ".avi",
    ".mpg",
    ".mpeg",
    ".mts",
    ".wmv",
    ".3gp",
    ".ogv",
    ".flv",
    ".gif",
)
FRAMES_PER_SECOND = 30
Extracted = Mapping[str, np.ndarray]  # what `holistic` saves


def is_video(path: Path) -> bool:
    return path.suffix.lower() in SUFFIXES


def extract(video: Path) -> Extracted:
    python, packages = extractor()
    variables = {k: v for k, v in os.environ.items() if not k.startswith("PYTHON")}
    with tempfile.TemporaryDirectory() as scratch:
        # With -S and -P it sees only those packages, and none of the project's.
        command = python, "-S", "-P", holistic.__file__, video.resolve(), Path(scratch, "out.npz")
        result = subprocess.run(
            command,
            env=variables | {"PYTHONPATH": str(packages)},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
        )
        if result.returncode:
            reason = next(iter(result.stderr.strip().splitlines()[::-1]), "it was killed")[:200]
            raise UserError(
                f"MediaPipe failed on {video} ({reason}). Try again, or without that video. If all "
                f"fail, delete {packages}, which is then set up anew."
            )
        if reason := result.stdout.strip():
            raise Rejected(reason)
        with np.load(command[-1]) as saved:
            return dict(saved)


def keypoints_of(extracted: Extracted, has_square_pixels: bool = True) -> np.ndarray:
    """(frames, 543, 4), in the picture's heights, or else as MediaPipe's shares of each side."""
    times, points = extracted["times"], extracted["points"]
    wanted = np.arange(int(times[-1] * FRAMES_PER_SECOND + 0.5) + 1) / FRAMES_PER_SECOND
    places = np.interp(wanted, times, np.arange(len(times)))
    between, nearest = at_times(points, places), points[places.round().astype(int)]
    aspect = extracted["aspect"] if has_square_pixels else 1
    return np.where(np.isnan(between), nearest, between) * np.array([aspect, 1] * 2, np.float32)


def extract_all(videos: Sequence[Path], cache: Path, out: Path) -> None:
    """Each goes by its content's hash into `out`, as keypoints or as the reason against it."""

    def one(item: tuple[str, Path]) -> Path:
        array, reason = cache / f"{item[0]}.npy", cache / f"{item[0]}.txt"
        if not (array.exists() or reason.exists()):
            try:
                keypoints = keypoints_of(extract(item[1]))
                with atomic_write(array) as file:
                    np.save(file, keypoints)
            except Rejected as why:
                write_text(reason, str(why))
        return array if array.exists() else reason

    cache /= hash_value([PINS, hash_file(Path(holistic.__file__)), FRAMES_PER_SECOND])[:12]
    distinct = dict(zip(ordered_map(hash_file, videos), videos, strict=True))
    with (
        file_lock(cache / ".lock", "extracting"),
        Progress("Extracting keypoints", len(distinct)) as progress,
    ):
        for done, found in enumerate(ordered_map(one, distinct.items()), start=1):
            share_file(found, out / found.name)
            progress.update(done)


def stored_keypoints(folder: Path, video: Path) -> np.ndarray:
    """What `extract_all` left."""
    stem = folder / hash_file(video)
    if stem.with_suffix(".txt").exists():
        raise Rejected(stem.with_suffix(".txt").read_text("utf-8"))
    if not stem.with_suffix(".npy").exists():
        raise UserError(f"{video} has changed since its keypoints were taken. Run `dvc repro`.")
    return np.load(stem.with_suffix(".npy"), mmap_mode="r")
