"""Points `data/links` at a local `data.source`, so that DVC sees when its files change."""

from vlrepro.data.links import folder_outside, require_apart, watchable, write_links
from vlrepro.params import read_params
from vlrepro.sign.settings import Params
from vlrepro.sign.sources import own_source
from vlrepro.stages import LINKS
from vlrepro.stopping import run_stage


def main() -> None:
    name, folder, arrays = read_params(Params).data.source, None, None
    if source := own_source(name):
        require_apart(folder := source.folder, f"params.yaml: data.source is {name}")
        splits = [] if source.is_pickled else source.files
        paths = (entry.path for split in splits for entry in source.entries(split))
        arrays = folder_outside(folder, {path.parent for path in paths if path})
    write_links(LINKS, {"source": folder, "arrays": watchable(arrays, name, "arrays")})


if __name__ == "__main__":
    run_stage(main)
