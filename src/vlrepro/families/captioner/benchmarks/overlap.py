"""Which of the source's images a benchmark also shows. Names cannot tell: sets rename them."""

from itertools import islice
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

_AT_ONCE = 2**15  # thumbnails, which take 100 MB


def barred_images(raw: Path, benchmarks: Path, background: tuple[int, ...]) -> Barred:
    """Generated sets bar nothing, as they are the source's own held-out splits."""
    folders = [folder for folder in set_folders(benchmarks) if StoredSet(folder).kind != GENERATED]
    if not folders:
        return {}
    # Decoded at full size, as the benchmarks' are, so that equal files have equal thumbnails.
    images = ordered_map(lambda file: thumbnail(decode(file, background)), raw_images(raw))
    sets, blocks = thumbnails(folders), []
    while block := list(islice(images, _AT_ONCE)):
        blocks.append([has_lookalike(np.stack(block), theirs) for theirs in sets])
    found = np.hstack(blocks)  # (sets, images)
    is_validation = np.array([folder.name == VALIDATION for folder in folders])
    in_tests, in_validation = found[~is_validation].any(0), found[is_validation].any(0)
    return {"train": in_tests | in_validation, "valid": in_tests, "test": in_validation}
