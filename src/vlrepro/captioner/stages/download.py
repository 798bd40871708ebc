"""Collects `data.source` into `data/raw`."""

from vlrepro.captioner.settings import FAMILY, Params
from vlrepro.captioner.source import open_data
from vlrepro.downloading import download
from vlrepro.params import read_params
from vlrepro.stopping import run_stage


def main() -> None:
    download(FAMILY, read_params(Params), open_data, "scenes")


if __name__ == "__main__":
    run_stage(main)
