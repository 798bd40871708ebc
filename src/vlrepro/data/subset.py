"""Applies `data.limit`."""

import hashlib
import heapq
from collections.abc import Iterator

from vlrepro.data.rows import UNWANTED, Rejected, Row, Source


def _rank(row: Row) -> int:
    """By hash, since the first rows of a sorted source are all alike. An image's rows share one."""
    key = row.name if row.is_link else row.place
    digest = hashlib.blake2b(key.encode("utf-8", "backslashreplace"), digest_size=8).digest()
    return int.from_bytes(digest)


def wanted_rows(source: Source, limit: int | None) -> tuple[Iterator[Row], int | None]:
    """The rows of `limit` images, in the source's order, and their number if it can be known.

    Counting reads a local source through, so a fault in its last line shows before hours of work.
    """
    if source.remote:
        return source.rows(), limit
    if limit is None:
        return source.rows(), sum(1 for _ in source.rows())
    kept: dict[int, int] = {}  # rows, by rank
    heap: list[int] = []
    for row in source.rows():
        if isinstance(row.image, Rejected) and str(row.image) in UNWANTED:
            continue
        rank = _rank(row)
        if rank not in kept:
            kept[rank] = 0
            heapq.heappush(heap, -rank)
        kept[rank] += 1
        if len(heap) > limit:
            del kept[-heapq.heappop(heap)]
    return (row for row in source.rows() if _rank(row) in kept), sum(kept.values())
