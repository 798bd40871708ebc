"""Finds a local `data.source` and its images, so that DVC sees when they change."""

import os
from pathlib import Path

from vlrepro.families.reasoning.settings import Params
from vlrepro.families.reasoning.vcr import find_layout, source_path
from vlrepro.io.links import folder_outside, require_outside_outputs, watchable


def source_links(params: Params) -> dict[str, Path | None]:
    data, images = params.data, None
    if source := source_path(data):
        require_outside_outputs(source, f"params.yaml: data.source is {data.source}")
        folder = (layout := find_layout(source, data.image_folder, data.encoding)).images.resolve()
        if source.is_file() and not data.image_folder:  # its own folder may hold much else
            items = (item for split in layout.splits for item in layout.items(split))
            used = folder_outside(
                source, filter(os.path.isdir, {(folder / item.image).parent for item in items})
            )
            return {"source": source, "images": watchable(used, data.source)}
        require_outside_outputs(folder, f"The images are in {folder}")
        images = None if folder.is_relative_to(source) else folder
    return {"source": source, "images": images}
