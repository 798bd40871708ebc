"""Resizes and splits `data/raw` into `data/prepared`, without the benchmarks' images."""

from vlrepro.families.captioner.benchmarks.overlap import barred_images
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.stages import BENCHMARKS
from vlrepro.io.layout import RAW
from vlrepro.pipeline.image_stages import preprocess


def without_benchmarks(params: Params) -> dict[str, dict[str, int]]:
    return preprocess(params, barred_images(RAW, BENCHMARKS, params.data.background_rgb))
