"""Finds the benchmarks' files, so that DVC sees when they change."""

from pathlib import Path

from vlrepro.families.captioner.benchmarks.gathering import images_folder
from vlrepro.families.captioner.settings import Params
from vlrepro.io.links import require_outside_outputs, watchable


def benchmark_links(params: Params) -> dict[str, Path | None]:
    targets: dict[str, Path | None] = {}
    for name, files in params.benchmarks.sets.items():
        path, images = files.local("path", name), files.local("images", name)
        for key, place in {"path": path, "images": images}.items():
            if place:
                require_outside_outputs(
                    place.resolve(), f"params.yaml: benchmarks.{name}.{key} is {place}"
                )
        if path and path.is_file() and not images:
            images = watchable(images_folder(name, files), str(path))
        targets |= {name: path, f"{name}_images": images}
    return {name: path and path.resolve() for name, path in targets.items()}
