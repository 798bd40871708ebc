"""Resizes and splits `data/raw` into `data/prepared`."""

from vlrepro.params import read_params
from vlrepro.preprocessing import preprocess
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.settings import FAMILY, Params


def main() -> None:
    preprocess(FAMILY, read_params(Params))


if __name__ == "__main__":
    run_stage(main)
