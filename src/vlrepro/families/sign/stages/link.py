"""Finds a local `data.source` and its arrays, so that DVC sees when they change."""

from pathlib import Path

from vlrepro.families.sign.settings import Params
from vlrepro.families.sign.sources import user_source
from vlrepro.io.links import folder_outside, require_outside_outputs, watchable


def source_links(params: Params) -> dict[str, Path | None]:
    name, folder, arrays = params.data.source, None, None
    if source := user_source(name, params.data.encoding):
        require_outside_outputs(folder := source.folder, f"params.yaml: data.source is {name}")
        paths = (entry.path for entry in source.clip_files())
        arrays = folder_outside(folder, {path.parent for path in paths if path})
    return {"source": folder, "arrays": watchable(arrays, name, "arrays")}
