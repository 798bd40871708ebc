"""The hold-out of every family: which items train, and which validate or test."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

HELD_OUT = ("test", "valid")  # in the order in which they are carved
Draw = Callable[[str, str], float]  # a family's hash of a split's name and a key, in [0, 1)


class Item(NamedTuple):
    """What the hold-out knows of a picture or a clip."""

    key: str  # what is hashed
    content: Hashable | None = None  # equal for exact copies
    given: str | None = None  # the source's own split
    group: str | None = None  # such as a signer, whose items stay together
    label: str | None = None  # a class, which must keep an item in training


class HoldOut(NamedTuple):
    splits: list[str | None]  # of each item, or None if it is left out
    tallies: dict[str, list[int]]  # each a count, and the total that it is a part of
    kept_together: Sequence[int] = ()  # the size of each family of copies where a split was carved

    def notes(self) -> list[str]:
        """Says what became of copies, if there are any."""
        wordings = {
            "copies_left_out": "{} of {} training items are left out, as exact copies of items "
            "that the source holds out.",
            "near_copies": "{} of {} held-out items have a near copy in training. The source's "
            "own splits stand, and the model card counts them.",
        }
        notes = [wordings[name].format(*tally) for name, tally in self.tallies.items() if tally[0]]
        if sizes := self.kept_together:
            notes.append(
                f"{sum(sizes)} items are copies of others, in families of up to {max(sizes)}. "
                "Each family stays in one split."
            )
        return notes


def hold_out(
    items: Sequence[Item],
    shares: Mapping[str, float],
    draw: Draw,
    near_copies: ArrayLike = (),
    never_empty: bool = False,
) -> HoldOut:
    """Carves the held-out splits that the source lacks from its training items.

    Copies and groups stay on one side of each split that is carved. `near_copies` is (P, 2):
    pairs of rows of `items`. A hash decides, so a new item moves no old one that it is not tied to.
    With `never_empty`, a small source keeps something on either side.

    The source's own splits stand, except that exact copies of their items leave training.
    """
    splits: list[str | None] = [item.given or "train" for item in items]
    held_out = {item.content for item in items if item.given in HELD_OUT} - {None}
    for row, item in enumerate(items):
        if splits[row] == "train" and item.content in held_out:
            splits[row] = None

    near = np.asarray(near_copies, np.int64).reshape(-1, 2)
    copy_pairs = np.concatenate([near, _equal_pairs(item.content for item in items)])
    copies = components(len(items), copy_pairs)
    given_copies = {copies[row] for row, item in enumerate(items) if item.given in HELD_OUT}
    pool = {row: item for row, item in enumerate(items) if splits[row] == "train"}
    units = _units(pool, copies)
    # Carving these would put copies into two held-out splits.
    last_resort = {units[row] for row in pool if copies[row] in given_copies}
    lacking = [split for split in HELD_OUT if shares.get(split) and split not in splits]
    families = [size for size in Counter(copies[row] for row in pool).values() if size > 1]
    is_grouped = any(item.group for item in pool.values())

    for split in lacking:
        keys = {units[row] for row in pool}
        draws = {key: draw(split, key) + (key in last_resort) for key in keys}
        taken = _lowest(draws, shares[split], is_grouped, never_empty)
        taken -= _needed_for_labels(pool, units, taken)
        for row in [row for row in pool if units[row] in taken]:
            splits[row] = split
            del pool[row]
    return HoldOut(splits, _tallies(splits, copies), families if lacking else ())


def _equal_pairs(values: Iterable[Hashable | None]) -> np.ndarray:
    """(P, 2): pairs each row with the first that has its value. None equals nothing."""
    first: dict[Hashable, int] = {}
    pairs = (
        (first.setdefault(value, row), row) for row, value in enumerate(values) if value is not None
    )
    return np.array([pair for pair in pairs if pair[0] != pair[1]], np.int64).reshape(-1, 2)


def components(count: int, pairs: np.ndarray) -> list[int]:
    """Numbers the connected components of a graph, and returns each node's."""
    graph = coo_array((np.ones(len(pairs), bool), tuple(pairs.T)), shape=(count, count))
    return connected_components(graph, directed=False)[1].tolist()


def _units(pool: Mapping[int, Item], copies: Sequence[int]) -> dict[int, str]:
    """For each row, the least key of all that must stay with it, whatever the rows' order."""
    ties = [
        _equal_pairs(copies[row] for row in pool),
        _equal_pairs(item.key for item in pool.values()),
        _equal_pairs(item.group for item in pool.values()),
    ]
    tied = components(len(pool), np.concatenate(ties))
    least: dict[int, str] = {}
    for component, item in zip(tied, pool.values(), strict=True):
        least[component] = min(least.get(component, item.key), item.key)
    return {row: least[component] for row, component in zip(pool, tied, strict=True)}


def _lowest(
    draws: Mapping[str, float], share: float, is_grouped: bool, never_empty: bool
) -> set[str]:
    """The keys to hold out. Groups are counted, since they are too few to leave to chance."""
    count = round(share * len(draws)) if is_grouped else sum(d < share for d in draws.values())
    if never_empty:
        count = min(max(count, 1), len(draws) - 1)
    return set(sorted(draws, key=draws.__getitem__)[:count])


def _needed_for_labels(
    pool: Mapping[int, Item], units: Mapping[int, str], taken: Collection[str]
) -> set[str]:
    """One of the taken units for each label that would be left without a training item."""
    left = {None} | {item.label for row, item in pool.items() if units[row] not in taken}
    lacking = {item.label: units[row] for row, item in pool.items() if item.label not in left}
    return set(lacking.values())


def _tallies(splits: Sequence[str | None], copies: Sequence[int]) -> dict[str, list[int]]:
    counts = Counter(splits)
    trained_on = {copies[row] for row, split in enumerate(splits) if split == "train"}
    leaks = [copies[row] in trained_on for row, split in enumerate(splits) if split in HELD_OUT]
    return {
        "copies_left_out": [counts[None], counts[None] + counts["train"]],
        "near_copies": [sum(leaks), len(leaks)],
    }
