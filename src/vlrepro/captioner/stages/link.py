"""Points `data/links` at the local source and benchmarks, so that DVC sees when they change."""

from vlrepro.captioner.benchmarks.gathering import images_folder
from vlrepro.captioner.settings import Params
from vlrepro.captioner.source import open_data
from vlrepro.data.links import link_source, require_apart, watchable, write_links
from vlrepro.params import read_params
from vlrepro.stages import LINKS
from vlrepro.stopping import run_stage


def main() -> None:
    params = read_params(Params)
    link_source(params.data, lambda: open_data(params), LINKS)
    for name, files in params.benchmarks.sets.items():
        path, images = files.local("path", name), files.local("images", name)
        for key, own in {"path": path, "images": images}.items():
            if own:
                require_apart(own.resolve(), f"params.yaml: benchmarks.{name}.{key} is {own}")
        if path and path.is_file() and not images:
            images = watchable(images_folder(name, files), str(path))
        targets = {name: path, f"{name}_images": images}
        write_links(LINKS, {link: own and own.resolve() for link, own in targets.items()})


if __name__ == "__main__":
    run_stage(main)
