"""Finds a local `data.source` and its images, so that DVC sees when they change."""

from pathlib import Path

from vlrepro.families.reasoning.settings import Params
from vlrepro.families.reasoning.vcr import find_layout, source_folder
from vlrepro.io.links import require_apart


def source_links(params: Params) -> dict[str, Path | None]:
    data, images = params.data, None
    if source := source_folder(data):
        require_apart(source, f"params.yaml: data.source is {data.source}")
        folder = find_layout(source, data.image_folder).images.resolve()
        require_apart(folder, f"The images are in {folder}")
        images = None if folder.is_relative_to(source) else folder
    return {"source": source, "images": images}
