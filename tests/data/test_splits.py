"""The one hold-out, on items without pictures or clips."""

import random

from vlrepro.data.splits import Item, hold_out
from vlrepro.engine.randomness import derive_seed

SHARES = {"valid": 0.2, "test": 0.3}


def hashed(split, key):
    return derive_seed(split, key) / 2**63


def lowest_first(split, key):
    """Key "3" draws 0.3 for any split."""
    return int(key) / 10


def test_copies_stay_on_one_side_in_any_order_and_move_nothing_else():
    alone = [Item(f"a{number}", content=number) for number in range(300)]
    exact = [Item(f"b{number}", content=number) for number in range(100)]
    near = [Item(f"b{number}", content=-number) for number in range(100, 200)]

    def split_by_key(items):
        rows = {item.key: row for row, item in enumerate(items)}
        pairs = [(rows["a" + item.key[1:]], rows[item.key]) for item in near if item.key in rows]
        return dict(zip(rows, hold_out(items, SHARES, hashed, pairs).splits, strict=True))

    before, after = split_by_key(alone), split_by_key(alone + exact + near)
    assert set(before.values()) == {"train", "valid", "test"}
    assert after == before | {f"b{number}": before[f"a{number}"] for number in range(200)}
    assert split_by_key(random.Random(0).sample(alone + exact + near, 500)) == after


def test_across_given_splits_exact_copies_leave_training_and_near_ones_stay_and_are_counted():
    items = [
        Item("9", "cat", "test"),
        Item("8", "dog", "test"),
        Item("7", None, "test"),
        Item("6", "cat", "train"),
        Item("0", "smaller dog", "train"),
        Item("1", "bird", "train"),
        Item("5", None),
    ]
    held = hold_out(items, SHARES, lowest_first, [(1, 4)])
    assert held.splits == ["test", "test", "test", None, "train", "valid", "train"]
    assert held.tallies == {"copies_left_out": [1, 3], "near_copies": [1, 4]}
    assert [note[:6] for note in held.notes()] == ["1 of 3", "1 of 4"]


def test_groups_are_held_out_whole_and_by_count_also_if_a_given_split_has_them():
    names = [*"0123456789", *"0123456789"]
    items = [Item(name, group=name) for name in names] + [Item("0", given="test", group="0")]
    held = hold_out(items, SHARES, lambda split, key: 0.9 + int(key) / 100)
    assert held.splits == 2 * (2 * ["valid"] + 8 * ["train"]) + ["test"]
    assert held.tallies == {"copies_left_out": [0, 16], "near_copies": [0, 5]}
    assert not held.notes()


def test_a_small_source_can_keep_something_on_every_side_and_each_label_in_training():
    items = [Item("7"), Item("8"), Item("9")]
    assert hold_out(items, SHARES, lowest_first).splits == 3 * ["train"]
    assert hold_out(items, SHARES, lowest_first, never_empty=True).splits == [
        "test",
        "valid",
        "train",
    ]
    labelled = [Item("0", label="yes"), Item("1", label="yes"), Item("9", label="no")]
    assert hold_out(labelled, SHARES, lowest_first).splits == ["test", "train", "train"]
    assert hold_out([], SHARES, lowest_first, never_empty=True).splits == []
