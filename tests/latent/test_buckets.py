from collections import Counter
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from support import CPU, train_settings
from vlrepro.engine.batches import BucketOrder, Loader, validation_batches
from vlrepro.families.text_to_image.latent.buckets import bucket_shapes, nearest_shape
from vlrepro.families.text_to_image.latent.settings import BucketSettings
from vlrepro.nn.resize import to_shape

GROUP = "latent"
SIZES = st.lists(st.integers(1, 30), min_size=2, max_size=5)


def test_common_photographs_get_the_usual_buckets():
    shapes = bucket_shapes(512, BucketSettings(2.0, 64))
    assert shapes == [(512, 512), (448, 576), (576, 448), (384, 704), (704, 384)]
    assert nearest_shape(3000, 4000, shapes) == (448, 576)
    assert nearest_shape(1920, 1080, shapes) == nearest_shape(9000, 10, shapes) == (704, 384)
    assert bucket_shapes(512, BucketSettings(1.0, 64)) == [(512, 512)]


@given(st.integers(1, 99), st.integers(1, 99), st.sampled_from(["crop", "pad", "frame"]))
def test_any_picture_fills_or_fits_its_shape(width, height, fit):
    pixels = to_shape(Image.new("RGB", (width, height), "red"), (16, 24), fit, (0, 0, 0))
    assert pixels.shape == (16, 24, 3)
    rows, columns = ((pixels[..., 0] > 0).any(axis).sum() for axis in (1, 0))
    scale = min(16 / height, 24 / width, 1 if fit == "frame" else 99)
    expected = (16, 24) if fit == "crop" else (max(scale * height, 1), max(scale * width, 1))
    assert (rows, columns) == pytest.approx(expected, abs=0.5001)


@given(SIZES, st.integers(1, 8), st.integers(0, 99))
def test_no_batch_mixes_buckets_and_all_examples_are_seen_alike(sizes, batch_size, seed):
    owners, total = np.repeat(range(len(sizes)), sizes), sum(sizes)
    buckets = [np.flatnonzero(owners == bucket) for bucket in range(len(sizes))]
    order, positions = BucketOrder(buckets, batch_size, seed), np.arange(total * batch_size)
    batches = [order.rows_at(each) for each in positions.reshape(total, -1).tolist()]
    assert all(len(set(owners[rows])) == 1 for rows in batches)
    # As many epochs as a batch has examples leave no bucket a remainder.
    assert Counter(np.concatenate(batches)) == dict.fromkeys(range(total), batch_size)


class Numbered:
    buckets = np.arange(40) % 7 // 3

    def __len__(self):
        return 40

    def batch(self, rows, rng):
        return {"rows": torch.from_numpy(rows)}


def seen(settings, steps, seed=0):
    with closing(Loader(Numbered(), settings, seed, steps, CPU)) as loader:
        parts = ([batch["rows"] for batch, *_ in loader.microbatches(step)] for step in steps)
        return [torch.cat(part).tolist() for part in parts]


def test_the_order_depends_on_the_seed_and_the_step_alone():
    whole = seen(settings := train_settings(batch_size=6), range(1, 30))
    assert seen(replace(settings, accumulation=4), range(17, 30)) == whole[16:]
    assert seen(settings, range(1, 30), seed=1) != whole
    assert len({Numbered.buckets[rows[0]] for rows in whole[:8]}) == 3


def test_validation_sees_each_example_once_in_unmixed_batches():
    batches = [b["rows"] for b, _ in validation_batches(Numbered(), train_settings(), CPU)]
    assert sorted(torch.cat(batches).tolist()) == list(range(40))
    assert all(len(set(Numbered.buckets[rows.numpy()])) == 1 for rows in batches)
