"""Draws the generated scenes into `data/raw`. Your own files are read where they lie."""

from vlrepro.data.generated import generated_folder
from vlrepro.data.scenes import credit
from vlrepro.data.settings import SCENES
from vlrepro.families.reasoning.scenes import write_scenes
from vlrepro.families.reasoning.settings import Params


def download(params: Params) -> None:
    origin = credit() if params.data.source == SCENES else None
    with generated_folder(origin, "source", "images") as folder:
        if origin:
            write_scenes(folder, params.scenes, params.data.split_seed)
