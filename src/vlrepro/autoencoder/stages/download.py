"""Collects `data.source` into `data/raw`."""

from vlrepro.autoencoder.settings import FAMILY, Params
from vlrepro.autoencoder.source import open_data
from vlrepro.downloading import download
from vlrepro.params import read_params
from vlrepro.stopping import run_stage


def main() -> None:
    download(FAMILY, read_params(Params), open_data)


if __name__ == "__main__":
    run_stage(main)
