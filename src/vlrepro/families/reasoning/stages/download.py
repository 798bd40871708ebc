"""Draws the generated scenes into `data/raw`. Your own files are read where they lie."""

from vlrepro.data.generated import generated_folder
from vlrepro.data.scenes import credit
from vlrepro.data.settings import SCENES
from vlrepro.families.reasoning.scenes import write_scenes
from vlrepro.families.reasoning.settings import Params
from vlrepro.families.reasoning.stages.link import source_links
from vlrepro.io.links import relink


def download(params: Params) -> None:
    origin = credit() if params.data.source == SCENES else None
    # An edit to a table does not rerun `link`, and may name images in another folder.
    if images := source_links(params)["images"]:
        relink("images", images)
    with generated_folder(origin, "source", "images") as folder:
        if origin:
            write_scenes(folder, params.scenes, params.data.split_seed)
