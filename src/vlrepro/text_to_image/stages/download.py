"""Collects `data.source` into `data/raw`."""

from vlrepro.downloading import download
from vlrepro.params import read_params
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.text_to_image.source import open_data


def main() -> None:
    download(FAMILY, read_params(Params), open_data)


if __name__ == "__main__":
    run_stage(main)
