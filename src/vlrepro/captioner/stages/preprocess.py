"""Resizes and splits `data/raw` into `data/prepared`, without the benchmarks' images."""

import torch

from vlrepro.allocator import keep_freed_memory
from vlrepro.captioner.benchmarks.overlap import barred_images
from vlrepro.captioner.settings import FAMILY, Params
from vlrepro.captioner.stages import BENCHMARKS
from vlrepro.data.preparation import WITHHELD, prepare
from vlrepro.errors import say
from vlrepro.params import read_params
from vlrepro.stages import PREPARED, RAW
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    with track(FAMILY, "preprocess", params, "data") as run:
        barred = barred_images(RAW, BENCHMARKS, params.data.background_rgb)
        counts = prepare(RAW, PREPARED, params.data, barred)
        say("Images: " + ", ".join(f"{count} {split}" for split, count in counts.items()) + ".")
        if "withheld" in counts:
            say(f"Those withheld are also in a benchmark. {PREPARED / WITHHELD} lists them.")
        run.log_metrics({"images": counts})


if __name__ == "__main__":
    run_stage(main)
