"""Resizes and splits `data/raw` into `data/prepared`."""

import torch

from vlrepro.allocator import keep_freed_memory
from vlrepro.autoencoder.settings import FAMILY, Params
from vlrepro.data.preparation import prepare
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
        counts = prepare(RAW, PREPARED, params.data)
        say("Images: " + ", ".join(f"{count} {split}" for split, count in counts.items()) + ".")
        run.log_metrics({"images": counts})


if __name__ == "__main__":
    run_stage(main)
