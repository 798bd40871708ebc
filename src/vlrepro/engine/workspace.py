"""A stage's folder under `work/`, named after everything that its result depends on.

DVC deletes a stage's outputs before running it, so checkpoints cannot be outputs.
"""

import json
import shutil
import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from filelock import FileLock

from vlrepro.config.schema import flatten
from vlrepro.errors import say
from vlrepro.io.files import hash_value, write_json
from vlrepro.io.locks import taking_turns

AFFECTS_RESULTS = False

_RECORD, _FINISHED = "run.json", "finished"


@dataclass(frozen=True)
class Workspace:
    folder: Path
    run_key: str  # the same through every interruption of one run


def fingerprint(inputs: Mapping[str, Any]) -> str:
    return hash_value(flatten(inputs))[:16]


def _record(folder: Path) -> dict[str, Any]:
    with suppress(OSError, ValueError):
        return json.loads((folder / _RECORD).read_bytes())
    return {}


def _lock_file_state() -> list[object]:
    """DVC rewrites its lock file whenever it records a stage, also if nothing in it changes."""
    path = Path("dvc.lock")
    return [Path.cwd().stat().st_ino, path.stat().st_mtime_ns if path.exists() else None]


@contextmanager
def workspace(parent: Path, inputs: Mapping[str, Any]) -> Iterator[Workspace]:
    """A folder that no other process is using. It holds what a run with equal `inputs` left.

    On success it becomes `parent/finished`, so that forcing the stage to rerun trains afresh.
    """
    folder, finished = parent / fingerprint(inputs), parent / _FINISHED
    inputs = json.loads(json.dumps(flatten(inputs)))
    finished_lock = FileLock(parent / f".{_FINISHED}.lock")
    with (
        # The first guards the outputs, and the second the checkpoints, which experiments share.
        taking_turns(parent / f".{hash_value(str(Path.cwd()))[:16]}.lock", "training"),
        taking_turns(parent / f".{folder.name}.lock", "training"),
    ):
        with finished_lock:
            last = _record(finished)
            is_unrecorded = (last.get("inputs"), last.get("dvc")) == (inputs, _lock_file_state())
            if is_unrecorded and not folder.exists():  # killed between its last step and DVC's note
                finished.rename(folder)
        if not folder.exists():
            _explain_fresh_start(parent, inputs)
        for partial in folder.glob(".*.partial"):
            partial.unlink()
        record = {"key": _record(folder).get("key") or uuid.uuid4().hex, "inputs": inputs}
        write_json(folder / _RECORD, record)
        yield Workspace(folder, record["key"])
        write_json(folder / _RECORD, {**record, "dvc": _lock_file_state()})
        with finished_lock:
            shutil.rmtree(finished, ignore_errors=True)
            folder.rename(finished)


def _explain_fresh_start(parent: Path, inputs: Mapping[str, Any]) -> None:
    """Against the unfinished run that is most alike."""
    differences = {}
    for folder in sorted(parent.glob("[0-9a-f]" * 16)):
        if before := _record(folder).get("inputs"):
            differences[folder] = [
                f"{key} ({before.get(key)} -> {inputs.get(key)})"
                for key in sorted(before.keys() | inputs.keys())
                if before.get(key) != inputs.get(key)
            ]
    if differences:
        folder, changes = min(differences.items(), key=lambda item: len(item[1]))
        say(f"Starting afresh. The unfinished run in {folder} differs in {', '.join(changes)}.")
