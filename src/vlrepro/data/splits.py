"""Which split an image belongs to."""

from collections.abc import Collection

from vlrepro.data.settings import DataSettings
from vlrepro.io.files import hash_value


def assign_split(
    image_id: str, given: str | None, source_splits: Collection[str | None], data: DataSettings
) -> str:
    """A hash of the image and the seed decides, so new rows never move old ones.

    The source's own held-out splits stand. Only those that it lacks are carved from the rest.
    """
    if given in ("valid", "test"):
        return given
    position = int(hash_value([data.split_seed, image_id])[:13], 16) / 16**13
    # From opposite ends, so that changing one share leaves the other split as it is.
    if "test" not in source_splits and position < data.test_share:
        return "test"
    if "valid" not in source_splits and position >= 1 - data.valid_share:
        return "valid"
    return "train"
