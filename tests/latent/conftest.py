from contextlib import chdir
from functools import cache
from pathlib import Path

import pytest
import torch

from diffusers_files import photographs, tiny_pipeline
from vlrepro.config.params import read_params
from vlrepro.families.registry import find_family
from vlrepro.pipeline.family import Call
from vlrepro.project.init_params import choose_start, first_params

_SHORT = {
    "evaluate.split": "test",
    "train.steps": 3,
    "train.learning_rate": 0.02,
    "preview.every_steps": None,
    "sampling.steps": 4,
    "evaluate.dinov2": None,
    "evaluate.match_space": "pixels",
    "evaluate.images": 2,
    "evaluate.prompts": 2,
    "generate.prompts": ["red"],
    "generate.count": 1,
    "data.image_size": 32,
    "data.test_share": 0.3,
}


@pytest.fixture(scope="session")
def pipeline_of(tmp_path_factory, tiny_t5):
    @cache
    def made(kind, prediction="epsilon"):
        return tiny_pipeline(tmp_path_factory.mktemp("base") / "base", kind, tiny_t5, prediction)

    return made


@pytest.fixture(scope="session")
def started():
    def write_params(folder, source, changes=None, preset="default"):
        """As `init --from` does."""
        family = find_family("text-to-image")
        family, preset, start = choose_start(family, preset, source and str(source), folder / "new")
        text = first_params(family, preset, [*(changes or {}).items()], None, start)
        (folder / "params.yaml").write_text(text)
        return family, read_params(family.params_type, folder / "params.yaml")

    return write_params


@pytest.fixture(scope="session")
def trained(tmp_path_factory, started):
    pictures = photographs(tmp_path_factory.mktemp("pictures") / "pictures", 24)

    def project(source, changes=None, preset="default", until="generate"):
        """Its real stages run in this process."""
        folder, threads = tmp_path_factory.mktemp("project"), torch.get_num_threads()
        changes = {"data.source": str(pictures), **_SHORT, **(changes or {})}
        family, params = started(folder, source, changes, preset)
        with chdir(folder):
            for stage in family.expanded(params):
                family.runner(stage)(Call(family, stage, params, is_tracked=False))
                torch.set_num_threads(threads)
                if stage.name == until:
                    break
        return Path(folder)

    return project
