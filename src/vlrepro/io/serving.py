"""Rules for serving rows that may come from strangers: one at a time, and no files unasked."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path

from vlrepro.errors import UserError

AFFECTS_RESULTS = False
SERVE_FILES_VARIABLE = "VLREPRO_SERVE_FILES"
_is_serving = ContextVar("is_serving", default=False)
_lock = threading.Lock()


def allowed_folder() -> Path | None:
    """Return the folder whose files a served row may name, or None if it may name none."""
    named = os.environ.get(SERVE_FILES_VARIABLE, "")
    if named.strip().lower() in ("", "none"):
        return None
    if not (folder := Path(named).expanduser()).is_dir():
        raise UserError(
            f"{SERVE_FILES_VARIABLE} is neither a folder nor none. Correct it, and start again."
        )
    return folder.resolve()


@contextmanager
def serving() -> Iterator[None]:
    """Serve one request, alone, since tokenizers and torch's settings are shared state."""
    token = _is_serving.set(True)
    try:
        with _lock:
            yield
    finally:
        _is_serving.reset(token)


def is_serving() -> bool:
    """Say whether this code runs inside `serving`."""
    return _is_serving.get()


def find_file(name: str, beside: Path) -> Path | None:
    """Find the file that a row names, or return None.

    A relative name counts from `beside`. A served row can reach only into `allowed_folder`.
    """
    bounds = allowed_folder() if is_serving() else Path("/")
    if bounds is None:
        return None
    start = bounds if is_serving() else beside
    for spelling in (name, name.strip().replace("\\", "/")):
        try:
            path = (start / os.path.expanduser(spelling)).resolve()  # noqa: PTH111  (pathlib's can raise)
            if path.is_relative_to(bounds) and path.is_file():
                return path
        except (OSError, ValueError, RuntimeError):  # too long to be a name, or a loop of links
            break
    return None


def file_error(place: str, problem: str) -> UserError:
    """Make the error for a row's file. When serving, it reveals nothing about that file."""
    if not is_serving():
        return UserError(f"{place}: {problem}")
    return UserError(
        f"{place} names no file that this model can use. Send the content itself: an image or a "
        "video in base64, or an array as nested lists. "
        f"{SERVE_FILES_VARIABLE} can name a folder of files."
    )
