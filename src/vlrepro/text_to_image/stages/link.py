"""Points `data/links` at a local `data.source`, so that DVC sees when its files change."""

from vlrepro.data.links import link_source
from vlrepro.errors import exit_on_error
from vlrepro.params import read_params
from vlrepro.text_to_image.settings import Params
from vlrepro.text_to_image.stages import LINKS

if __name__ == "__main__":
    with exit_on_error():
        link_source(read_params(Params).data, LINKS)
