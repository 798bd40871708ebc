"""A stage's folder under `work/`, named after everything that its result depends on.

DVC deletes a stage's outputs before running it, so checkpoints cannot be outputs.
"""

import json
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from vlrepro.errors import UserError, say
from vlrepro.files import hash_value, write_json
from vlrepro.schema import flatten

_INPUTS = "inputs.json"
_FINISHED = "finished"


@contextmanager
def workspace(parent: Path, inputs: Mapping[str, Any]) -> Iterator[Path]:
    """A folder that no other process is using. It holds what a run with equal `inputs` left.

    On success it becomes `parent/finished`, so that forcing the stage to rerun trains afresh.
    """
    inputs = json.loads(json.dumps(flatten(inputs)))
    folder = parent / hash_value(inputs)[:16]
    parent.mkdir(parents=True, exist_ok=True)
    lock = FileLock(parent / f".{folder.name}.lock")
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise UserError(
            f"Another process is already training in {folder}. Wait for it, or stop it: "
            "killing `dvc` alone leaves its stage running."
        ) from None
    try:
        if not folder.exists():
            _explain_fresh_start(parent, inputs)
        write_json(folder / _INPUTS, inputs)
        yield folder
        with FileLock(parent / f".{_FINISHED}.lock"):
            shutil.rmtree(parent / _FINISHED, ignore_errors=True)
            folder.rename(parent / _FINISHED)
    finally:
        lock.release()


def _explain_fresh_start(parent: Path, inputs: Mapping[str, Any]) -> None:
    unfinished = [path for path in parent.glob(f"*/{_INPUTS}") if path.parent.name != _FINISHED]
    if not unfinished:
        return
    newest = max(unfinished, key=lambda path: path.stat().st_mtime)
    before = json.loads(newest.read_bytes())
    changes = [
        f"{key} ({before.get(key)} -> {inputs.get(key)})"
        for key in sorted(before.keys() | inputs.keys())
        if before.get(key) != inputs.get(key)
    ]
    say(f"Starting afresh. The unfinished run in {newest.parent} differs in {', '.join(changes)}.")
