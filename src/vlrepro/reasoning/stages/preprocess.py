"""Checks the questions and cuts out their regions, into `data/prepared`."""

import torch

from vlrepro.allocator import keep_freed_memory
from vlrepro.data.generated import GENERATED, generated_credit
from vlrepro.errors import say
from vlrepro.params import read_params
from vlrepro.reasoning.preparation import prepare
from vlrepro.reasoning.settings import FAMILY, Params
from vlrepro.reasoning.vcr import find_layout, source_folder
from vlrepro.stages import PREPARED
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    with track(FAMILY, "preprocess", params, "data") as run:
        source = source_folder(params.data)
        layout = find_layout(source, params.data.image_folder) if source else find_layout(GENERATED)
        counts = prepare(layout, PREPARED, params.data, generated_credit())
        say("Questions: " + ", ".join(f"{own['questions']} {s}" for s, own in counts.items()) + ".")
        for name in ("questions", "images"):
            run.log_metrics({name: {split: own[name] for split, own in counts.items()}})


if __name__ == "__main__":
    run_stage(main)
