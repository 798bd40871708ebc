"""Saves and reads checkpoints: the last few, the best, and the last before the decay.

A file is what `torch.save` writes, followed by its SHA-256, which `torch.load` ignores.
"""

import hashlib
from collections.abc import Container
from pathlib import Path
from typing import Any

import torch

from vlrepro.engine.distributed import broadcast, is_leader
from vlrepro.errors import UserError, first_line, say
from vlrepro.io.files import FORMAT_VERSION, atomic_write, check_version
from vlrepro.io.layout import BEST_CHECKPOINT, checkpoint_name, checkpoints_in

_BLOCK_BYTES = 2**22
_DIGEST_BYTES = 64


class Checkpoints:
    """The checkpoints of one run: the newest `keep`, that of `permanent_step`, and the best.

    Only the leader writes. Every process reads, so several machines must share the folder.
    """

    def __init__(self, folder: Path, keep: int, permanent_step: int = 0) -> None:
        self.folder = folder
        self.keep = keep
        self.permanent_step = permanent_step
        self.best = folder / BEST_CHECKPOINT

    def kept(self) -> list[Path]:
        """List the resumable checkpoints, oldest first."""
        return list(checkpoints_in(self.folder).values())

    def save(self, step: int, state: dict[str, Any]) -> None:
        if not is_leader():
            return
        _write(self.folder / checkpoint_name(step), state)
        for old in self.kept()[: -self.keep]:
            if old.name != checkpoint_name(self.permanent_step):
                old.unlink()

    def save_best(self, state: dict[str, Any]) -> None:
        if is_leader():
            _write(self.best, state)

    def drop_stale_best(self, steps: Container[int]) -> None:
        """Delete the best checkpoint if it is damaged, or is from none of the validated `steps`."""
        if not (is_leader() and self.best.exists()):
            return
        if not _is_intact(self.best) or _read(self.best, mmap=True)["step"] not in steps:
            self.best.unlink()

    def latest(self, mmap: bool = False) -> dict[str, Any] | None:
        """Read the newest intact checkpoint, in every process. Return None if there is none."""
        name = broadcast(self._newest_intact() if is_leader() else None)
        return _read(self.folder / name, mmap) if name else None

    def _newest_intact(self) -> str | None:
        for path in reversed(self.kept()):
            if _is_intact(path):
                return path.name
            say(f"{path} is damaged; trying the checkpoint before it.")
            path.replace(path.with_suffix(".damaged"))
        return None


def read_checkpoint(path: Path) -> dict[str, Any]:
    """Read a checkpoint that a user names. Its EMA weights are under `average`."""
    if not _is_intact(path):
        raise UserError(f"{path} is damaged, or is no checkpoint of vlrepro's. Name another.")
    return _read(path, mmap=True)


def _write(path: Path, state: dict[str, Any]) -> None:
    try:
        with atomic_write(path) as file:
            torch.save({"format_version": FORMAT_VERSION, **state}, file)
            file.flush()
            file.write(_digest(Path(file.name), file.tell()))
    except (OSError, RuntimeError) as error:  # torch reports a full disk as either
        raise UserError(
            f"{path} could not be written ({first_line(error)}). Earlier checkpoints are whole: "
            "free some disk space and run `dvc repro` to resume."
        ) from None


def _digest(path: Path, length: int) -> bytes:
    digest = hashlib.sha256()
    with path.open("rb") as file:
        for start in range(0, length, _BLOCK_BYTES):
            digest.update(file.read(min(_BLOCK_BYTES, length - start)))
    return digest.hexdigest().encode()


def _is_intact(path: Path) -> bool:
    """Check the file's digest, since torch loads many a damaged file with wrong weights."""
    length = max(path.stat().st_size - _DIGEST_BYTES, 0)
    with path.open("rb") as file:
        file.seek(length)
        return file.read() == _digest(path, length)


def _read(path: Path, mmap: bool = False) -> dict[str, Any]:
    if not path.exists():
        raise UserError(f"{path} is not on this machine. Put the project on a shared file system.")
    state = torch.load(path, map_location="cpu", weights_only=True, mmap=mmap)
    check_version(state.get("format_version"), path)
    return state
