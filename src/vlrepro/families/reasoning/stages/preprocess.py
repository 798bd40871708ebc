"""Checks the questions and cuts out their regions, into `data/prepared`."""

from typing import Any

import torch

from vlrepro.data.generated import GENERATED, generated_credit
from vlrepro.engine.startup import keep_freed_memory
from vlrepro.errors import say
from vlrepro.families.reasoning.preparation import prepare
from vlrepro.families.reasoning.settings import Params
from vlrepro.families.reasoning.vcr import find_layout, source_path
from vlrepro.io.layout import PREPARED


def preprocess(params: Params) -> dict[str, Any]:
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    data = params.data
    if source := source_path(data):
        layout = find_layout(source, data.image_folder, data.encoding)
    else:
        layout = find_layout(GENERATED)
    counts = prepare(layout, PREPARED, data, generated_credit())
    say("Questions: " + ", ".join(f"{count['questions']} {s}" for s, count in counts.items()) + ".")
    return {
        name: {split: counts[split][name] for split in counts} for name in ("questions", "images")
    }
