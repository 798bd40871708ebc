"""A project of the benchmark's own, run as far as `encode`."""

import subprocess
import sys
from dataclasses import replace
from pathlib import Path

from torch import nn

from fashion import write_source
from vlrepro.data.encoded import Encodings, Pairs
from vlrepro.engine.device import claim_device
from vlrepro.engine.fit import Job
from vlrepro.families.registry import find_family
from vlrepro.families.text_to_image.cascade.settings import UNetSettings
from vlrepro.families.text_to_image.cascade.task import DenoisingTask
from vlrepro.families.text_to_image.data import TEXT_ENCODER
from vlrepro.io.layout import ENCODED, PREPARED
from vlrepro.project.presets import changed_params

FAMILY = find_family("text-to-image")


def _run(*arguments: str | Path, cwd: Path | None = None) -> None:
    if code := subprocess.run([sys.executable, "-m", *arguments], cwd=cwd, check=False).returncode:
        raise SystemExit(code)  # it has said why


class Project:
    def __init__(self, folder: Path, *init_options: str | Path) -> None:
        if not (folder / "dvc.yaml").exists():
            _run("vlrepro", "init", folder, *init_options)
        if not (folder / ENCODED / "manifest.json").exists():
            _run("dvc", "repro", "encode", cwd=folder)
        self.folder, self.device = folder, claim_device()
        self.params = changed_params(FAMILY, folder / "params.yaml", [])
        self.encodings = Encodings(folder / ENCODED, folder / TEXT_ENCODER, self.device)
        self.splits = {
            name: Pairs(folder / PREPARED, self.encodings, name)
            for name in ("train", "valid", "test")
        }

    def job(self, model: nn.Module, unet: UNetSettings, seed: int = 0) -> Job:
        """In float32, which every processor has."""
        settings = replace(unet.train, mixed_precision=False)
        train, valid = self.splits["train"], self.splits["valid"]
        return Job(model, DenoisingTask(unet), train, valid, settings, seed)


def fashion_project(out: Path) -> Project:
    source = out.resolve() / "fashion-source"
    if not (source / "test.parquet").exists():
        write_source(source)
    return Project(out / "fashion", "--preset", "photos", "--data", source)
