"""Sets up MediaPipe in the user's cache, since it needs an older protobuf than MLflow."""

import shutil
import subprocess
import sys
import tempfile
import threading
from contextlib import nullcontext
from functools import cache
from pathlib import Path

from vlrepro.errors import UserError, say
from vlrepro.io.files import cache_folder, hash_value
from vlrepro.io.locks import file_lock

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


def _python() -> str:
    if sys.version_info < (3, 13):
        return sys.executable
    if found := shutil.which("python3.12") or shutil.which("python3.11"):
        return found
    raise UserError(
        "Reading video needs MediaPipe, which needs Python 3.11 or 3.12. Put python3.12 on the "
        "PATH; the project itself can stay as it is."
    )


@cache
def extractor() -> tuple[str, Path]:
    """An interpreter, and the folder of its packages. A folder there is always whole."""
    python = _python()
    version = subprocess.check_output([python, "-c", "import sys; print(sys.version_info[:2])"])
    folder = cache_folder() / "mediapipe" / hash_value([PINS, version.decode()])[:12]
    with (
        _SETTING_UP,
        nullcontext()
        if folder.is_dir()
        else file_lock(folder.parent / ".lock", "setting up MediaPipe"),
    ):
        if not folder.is_dir():
            say(f"Setting up MediaPipe in {folder}, once. It takes about 300 MB.")
            _install(python, folder)
    return python, folder


def _install(python: str, folder: Path) -> None:
    with tempfile.TemporaryDirectory(dir=folder.parent, prefix=".partial") as scratch:
        target, pip = Path(scratch, "packages"), Path(scratch, "bin", "pip")
        options = "--no-deps", "--only-binary=:all:", "--no-compile", "--retries=1"
        # A new pip, since the project's environment may have none.
        for command in (
            [python, "-m", "venv", scratch],
            [pip, "install", *options, "--target", target, *PINS],
        ):
            result = subprocess.run(
                [*map(str, command)], capture_output=True, text=True, errors="replace"
            )
            if result.returncode:
                reason = (result.stderr or result.stdout).strip().splitlines()[-1][:200]
                raise UserError(
                    f"MediaPipe, which reads video, could not be installed ({reason}). Check that "
                    f"pip reaches its index, or copy {folder} from a like machine where it did."
                )
        target.rename(folder)
