from functools import cache

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sign_files import SENTENCES, clip_of, params, prepared, write_rows, write_split
from vlrepro.families.sign.evaluate import nearest_first, warped_distances
from vlrepro.families.sign.poses import Poses


@given(st.integers(0, 99), st.integers(1, 6), st.integers(1, 6))
def test_warping_follows_the_textbook_recursion(seed, rows, columns):
    costs = np.random.default_rng(seed).random((2, rows, columns))

    @cache
    def best(pair, row, column):
        if min(row, column) < 0:
            return 0 if row == column else np.inf
        steps = (row - 1, column), (row, column - 1), (row - 1, column - 1)
        return costs[pair, row, column] + min(best(pair, *step) for step in steps)

    expected = [best(pair, rows - 1, columns - 1) for pair in range(2)]
    assert warped_distances(costs) == pytest.approx(expected)


def test_a_sentence_at_an_uneven_pace_finds_its_training_clip(tmp_path):
    write_split(source := tmp_path / "clips", "train", [*SENTENCES, *["X Y", "Y", "Z X"] * 4])
    for number, gloss in enumerate(SENTENCES):
        clip = clip_of(gloss, seed=99)
        np.save(source / f"{number}.npy", np.concatenate([clip[[0] * len(clip)], clip]))
    rows = [{"keypoints": f"{n}.npy", "gloss": gloss} for n, gloss in enumerate(SENTENCES)]
    write_rows(source / "valid.jsonl", rows)
    train, valid, _ = prepared(source)
    orders = [*nearest_first(valid, train, Poses.fitted(train, params().keypoints))]
    assert [train.glosses[order[0]] for order in orders] == SENTENCES
    assert all(sorted(order) == [*range(len(train))] for order in orders)
