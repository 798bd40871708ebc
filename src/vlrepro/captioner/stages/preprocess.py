"""Resizes and splits `data/raw` into `data/prepared`, without the benchmarks' images."""

from vlrepro.captioner.benchmarks.overlap import barred_images
from vlrepro.captioner.settings import FAMILY, Params
from vlrepro.captioner.stages import BENCHMARKS
from vlrepro.params import read_params
from vlrepro.preprocessing import preprocess
from vlrepro.stages import RAW
from vlrepro.stopping import run_stage


def main() -> None:
    params = read_params(Params)
    preprocess(FAMILY, params, barred_images(RAW, BENCHMARKS, params.data.background_rgb))


if __name__ == "__main__":
    run_stage(main)
