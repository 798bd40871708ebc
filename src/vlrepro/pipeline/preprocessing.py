"""The `preprocess` stage of every family that reads images with captions."""

from typing import Protocol

import torch

from vlrepro.data.preparation import WITHHELD, Barred, prepare
from vlrepro.data.settings import DataSettings
from vlrepro.engine.allocator import keep_freed_memory
from vlrepro.errors import say
from vlrepro.io.layout import PREPARED, RAW


class _WithImages(Protocol):
    @property
    def data(self) -> DataSettings: ...


def preprocess(params: _WithImages, barred: Barred | None = None) -> dict[str, dict[str, int]]:
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    counts = prepare(RAW, PREPARED, params.data, barred)
    say("Images: " + ", ".join(f"{count} {split}" for split, count in counts.items()) + ".")
    if "withheld" in counts:
        say(f"Those withheld are also in a benchmark. {PREPARED / WITHHELD} lists them.")
    return {"images": counts}
