"""Points `data/links` at a local `data.source`, so that DVC sees when its files change."""

from vlrepro.data.links import link_source
from vlrepro.params import read_params
from vlrepro.stages import LINKS
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.settings import Params
from vlrepro.text_to_image.source import open_data


def main() -> None:
    params = read_params(Params)
    link_source(params.data, lambda: open_data(params), LINKS)


if __name__ == "__main__":
    run_stage(main)
