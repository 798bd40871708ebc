"""The `preprocess` stage of every family that reads images with captions."""

from typing import Any

import torch

from vlrepro.allocator import keep_freed_memory
from vlrepro.data.preparation import WITHHELD, Barred, prepare
from vlrepro.errors import say
from vlrepro.stages import PREPARED, RAW
from vlrepro.tracking.runs import track


def preprocess(family: str, params: Any, barred: Barred | None = None) -> None:
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    with track(family, "preprocess", params, "data") as run:
        counts = prepare(RAW, PREPARED, params.data, barred)
        say("Images: " + ", ".join(f"{count} {split}" for split, count in counts.items()) + ".")
        if "withheld" in counts:
            say(f"Those withheld are also in a benchmark. {PREPARED / WITHHELD} lists them.")
        run.log_metrics({"images": counts})
