"""Checks the benchmarks' files and stores their items in `data/benchmarks`, before any training."""

import os

import numpy as np
import torch

from vlrepro.allocator import keep_freed_memory
from vlrepro.captioner.benchmarks.gathering import locator, read_set, scene_contents
from vlrepro.captioner.benchmarks.items import Contents
from vlrepro.captioner.benchmarks.stored import GENERATED, VALIDATION, thumbnails
from vlrepro.captioner.benchmarks.storing import NO_THUMBNAILS, store_set
from vlrepro.captioner.settings import FAMILY, Params
from vlrepro.captioner.stages import BENCHMARKS
from vlrepro.data.settings import SCENES
from vlrepro.errors import say
from vlrepro.params import read_params
from vlrepro.stopping import run_stage
from vlrepro.tracking.runs import track


def main() -> None:
    params = read_params(Params)
    keep_freed_memory()
    torch.set_num_threads(1)  # each image has a thread of its own
    named, skip = params.benchmarks.sets, params.benchmarks.skip_missing_images
    with track(FAMILY, "benchmarks", params, "benchmarks") as run:
        sets = {name: read_set(name, files) for name, files in named.items() if files.path}
        is_generated = params.data.source == SCENES
        if is_generated:
            sets[GENERATED] = scene_contents(params, "test")
        otherwise = scene_contents(params, "valid") if is_generated else Contents([], {})
        # Last, since the other sets' images are kept out of it.
        sets[VALIDATION] = sets.pop(VALIDATION, otherwise)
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
            run.log_metrics({name: counts})


if __name__ == "__main__":
    run_stage(main)
