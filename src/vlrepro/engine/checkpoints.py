"""Resumable checkpoints: the last few and the best, each whole or absent."""

import pickle
import zipfile
from pathlib import Path
from typing import Any

import torch

from vlrepro.errors import UserError, first_line, say
from vlrepro.files import FORMAT_VERSION, atomic_write, check_version

_DAMAGE = (zipfile.BadZipFile, pickle.UnpicklingError, RuntimeError, EOFError, ValueError)


class Checkpoints:
    def __init__(self, folder: Path, keep: int) -> None:
        self.folder, self.keep = folder, keep
        self.best = folder / "best.pt"

    def kept(self) -> list[Path]:
        """Oldest first."""
        return sorted(self.folder.glob("step-*.pt"))

    def save(self, step: int, state: dict[str, Any]) -> None:
        _write(self.folder / f"step-{step:09d}.pt", state)
        for old in self.kept()[: -self.keep]:
            old.unlink()

    def save_best(self, state: dict[str, Any]) -> None:
        _write(self.best, state)

    def latest(self) -> dict[str, Any] | None:
        """The newest checkpoint that is whole."""
        for path in reversed(self.kept()):
            try:
                return _read(path)
            except _DAMAGE as error:
                say(f"{path} is damaged ({first_line(error)}); trying the checkpoint before it.")
                path.replace(path.with_suffix(".damaged"))
        return None

    def load_best(self) -> dict[str, Any]:
        try:
            return _read(self.best)
        except (*_DAMAGE, FileNotFoundError) as error:
            raise UserError(
                f"{self.best} cannot be read ({first_line(error)}). "
                f"Delete {self.folder} to train afresh."
            ) from None


def _write(path: Path, state: dict[str, Any]) -> None:
    try:
        with atomic_write(path) as file:
            torch.save({"format_version": FORMAT_VERSION, **state}, file)
    except (OSError, RuntimeError) as error:  # torch reports a full disk as either
        raise UserError(
            f"{path} could not be written ({first_line(error)}). Earlier checkpoints are whole: "
            "free some disk space and run `dvc repro` to resume."
        ) from None


def _read(path: Path) -> dict[str, Any]:
    # torch writes a checksum for each tensor but does not look at it when loading.
    with zipfile.ZipFile(path) as archive:
        if damaged := archive.testzip():
            raise zipfile.BadZipFile(f"wrong checksum for {damaged}")
    state = torch.load(path, map_location="cpu", weights_only=True)
    check_version(state.get("format_version"), path)
    return state
