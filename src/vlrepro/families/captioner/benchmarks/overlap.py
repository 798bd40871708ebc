"""Which of the source's images a benchmark also shows. Names cannot tell: sets rename them."""

from pathlib import Path

import numpy as np

from vlrepro.data.images import decode
from vlrepro.data.lookalikes import has_lookalike, thumbnail
from vlrepro.data.preparation import Barred, raw_images
from vlrepro.families.captioner.benchmarks.stored import (
    GENERATED,
    VALIDATION,
    StoredSet,
    set_folders,
    thumbnails,
)
from vlrepro.io.parallel import ordered_map


def barred_images(raw: Path, benchmarks: Path, background: tuple[int, ...]) -> Barred:
    """Generated sets bar nothing, as they are the source's own held-out splits."""
    folders = [folder for folder in set_folders(benchmarks) if StoredSet(folder).kind != GENERATED]
    if not folders:
        return {}
    # Decoded at full size, as the benchmarks' are, so that equal files have equal thumbnails.
    images = ordered_map(lambda file: thumbnail(decode(file, background)), raw_images(raw))
    ours = np.stack(list(images))
    in_tests, in_validation = np.zeros((2, len(ours)), dtype=bool)
    for folder, theirs in zip(folders, thumbnails(folders), strict=True):
        found = in_validation if folder.name == VALIDATION else in_tests
        found |= has_lookalike(ours, theirs)
    return {"train": in_tests | in_validation, "valid": in_tests, "test": in_validation}
