"""The held-out clips as rows. It reads params, so only `evaluate` may import it."""

from collections.abc import Iterator
from typing import Any

from vlrepro.families.sign.prepared import reported_split
from vlrepro.io.layout import PREPARED


def held_out_rows(params: Any) -> Iterator[dict[str, Any]]:
    split = reported_split(PREPARED, params.evaluate.split)
    for number, row in enumerate(split.rows):
        yield {"keypoints": split.with_gaps(number), **row._asdict()}
