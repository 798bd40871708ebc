"""Checks the benchmarks' files and stores their items in `data/benchmarks`, before any training."""

import os
from typing import Any

import numpy as np
import torch

from vlrepro.data.settings import SCENES
from vlrepro.engine.startup import keep_freed_memory
from vlrepro.errors import say
from vlrepro.families.captioner.benchmarks.gathering import (
    locator,
    read_set,
    scene_contents,
    with_fixed_negatives,
)
from vlrepro.families.captioner.benchmarks.items import Contents
from vlrepro.families.captioner.benchmarks.stored import GENERATED, VALIDATION, thumbnails
from vlrepro.families.captioner.benchmarks.storing import NO_THUMBNAILS, store_set
from vlrepro.families.captioner.settings import Params
from vlrepro.families.captioner.stages import BENCHMARKS


def store_benchmarks(params: Params) -> dict[str, Any]:
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    named, skip = params.benchmarks.sets, params.benchmarks.skip_missing_images
    sets = {name: read_set(name, files) for name, files in named.items() if files.path}
    if "fg_ovd" in sets and (count := params.benchmarks.fg_ovd_negatives):
        sets["fg_ovd"] = with_fixed_negatives(sets["fg_ovd"], count)
    is_generated = params.data.source == SCENES
    if is_generated:
        sets[GENERATED] = scene_contents(params, "test")
    otherwise = scene_contents(params, "valid") if is_generated else Contents([], {})
    # Last, since the other sets' images are kept out of it.
    sets[VALIDATION] = sets.pop(VALIDATION, otherwise)
    stored = {}
    for name, contents in sets.items():
        tests = [other for other in sets if other not in (VALIDATION, GENERATED)]
        others = thumbnails([BENCHMARKS / other for other in tests if name == VALIDATION])
        barred = np.concatenate([NO_THUMBNAILS, *others])
        locate = locator(name, named.get(name, named[VALIDATION]))
        counts = store_set(BENCHMARKS / name, contents, locate, params.data, skip, barred)
        if files := contents.files.values():
            say(f"{name}: {counts['items']} items from {os.path.commonpath(list(files))}.")
        if counts["scored"] < counts["items"]:
            say(
                f"{name}: only {counts['scored']} of {counts['items']} items will be scored. "
                f"{BENCHMARKS / name / 'skipped.jsonl'} lists the others."
            )
        stored[name] = counts
    return stored
