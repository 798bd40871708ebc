"""Points `data/links` at a local `data.source`, so that DVC sees when its files change."""

from vlrepro.data.links import require_apart, write_links
from vlrepro.params import read_params
from vlrepro.reasoning.settings import Params
from vlrepro.reasoning.vcr import find_layout, source_folder
from vlrepro.stages import LINKS
from vlrepro.stopping import run_stage


def main() -> None:
    data, images = read_params(Params).data, None
    if source := source_folder(data):
        require_apart(source, f"params.yaml: data.source is {data.source}")
        folder = find_layout(source, data.image_folder).images.resolve()
        require_apart(folder, f"The images are in {folder}")
        images = None if folder.is_relative_to(source) else folder
    write_links(LINKS, {"source": source, "images": images})


if __name__ == "__main__":
    run_stage(main)
