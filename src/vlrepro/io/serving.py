"""How a logged model answers rows, which can come from strangers: in turn, and without files."""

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
_turn = threading.Lock()


def allowed_folder() -> Path | None:
    """The folder whose files a logged model's rows may name, or None if they may name none."""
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
    """Answers one request at a time, since tokenizers and torch's settings are shared state."""
    token = _is_serving.set(True)
    try:
        with _turn:
            yield
    finally:
        _is_serving.reset(token)


def is_serving() -> bool:
    return _is_serving.get()


def find_file(name: str, beside: Path) -> Path | None:
    """None if there is no such file, or if it is out of bounds."""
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
    """A stranger learns neither whether it exists, nor where, nor what it holds."""
    if not is_serving():
        return UserError(f"{place}: {problem}")
    return UserError(
        f"{place} names no file that this model can use. Send the content itself: an image or a "
        "video in base64, or an array as nested lists. "
        f"{SERVE_FILES_VARIABLE} can name a folder of files."
    )
