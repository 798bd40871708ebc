"""The released versions, from this checkout's history."""

import io
import subprocess
import tarfile
from functools import cache
from pathlib import Path

import pytest

FIRST_RELEASE, SECOND_RELEASE = "404faca", "f12ad86"


@cache
def released_files(release):
    """The content of a release's source and examples, by their paths in its checkout."""
    folders = ["src"] if release == FIRST_RELEASE else ["src", "examples"]
    root = Path(__file__).resolve().parent.parent
    result = subprocess.run(["git", "archive", release, *folders], cwd=root, capture_output=True)
    if result.returncode:
        pytest.skip(f"this checkout's history lacks the release {release}")
    with tarfile.open(fileobj=io.BytesIO(result.stdout)) as archive:
        return {each.name: archive.extractfile(each).read() for each in archive if each.isfile()}


def check_out(release, folder):
    for name, content in released_files(release).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder
