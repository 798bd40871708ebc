"""Writes `dvc.yaml` from the family's stages. A project's `make pipelines` runs this."""

from pathlib import Path

from vlrepro.errors import exit_on_error
from vlrepro.families.registry import family_of_project
from vlrepro.io.textfiles import read_text
from vlrepro.pipeline.dvc_yaml import render_pipeline
from vlrepro.project.presets import rewrite

if __name__ == "__main__":
    with exit_on_error():
        path = Path("dvc.yaml")
        rewrite(path, render_pipeline(family_of_project(), old=read_text(path)), "pipelines")
