"""The learned prior, the check for copies, and the search by Hamming distance."""

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis.extra.numpy import arrays
from PIL import Image

from support import CPU, train_settings
from vlrepro.engine.fit import Job, fit
from vlrepro.engine.randomness import Randomness
from vlrepro.families.autoencoder.data import CodeDataset
from vlrepro.families.autoencoder.evaluate import perceptual_hashes, score_copying, score_search
from vlrepro.families.autoencoder.model import hamming_distances
from vlrepro.families.autoencoder.prior import BitDiffusionTask, Prior, sample_prior


def blots(count, seed):
    cells = np.random.default_rng(seed).integers(0, 256, (count, 5, 5, 3), dtype=np.uint8)
    return np.array([Image.fromarray(each).resize((32, 32)) for each in cells])


def test_the_prior_learns_a_rule_that_no_correlation_shows(tmp_path):
    """The third bit is the first two's exclusive or."""
    bits = np.random.default_rng(0).integers(0, 2, (2000, 4), dtype=np.uint8)
    bits[:, 2] = bits[:, 0] ^ bits[:, 1]
    codes = CodeDataset(np.packbits(bits, axis=1), 4)
    torch.manual_seed(0)
    settings = train_settings(
        steps=400, batch_size=128, learning_rate=0.01, validate_every_steps=400
    )
    job = Job(Prior(4, 32, 2), BitDiffusionTask(), codes, codes, settings, 0)
    prior = fit(job, tmp_path, CPU).model
    samples = sample_prior(prior, Randomness.of(range(400)), 1.0)
    assert (samples[:, :3].prod(1) == -1).float().mean() > 0.9
    assert samples.mean(0).abs().max() < 0.25
    assert torch.equal(sample_prior(prior, Randomness.of(range(3)), 1.0), samples[:3])


def test_copies_of_training_images_are_found_out():
    class Train(list):
        def take(self, rows):
            return np.array(self)[rows]

    scores = score_copying({"thief": blots(20, 0), "new": blots(20, 1)}, Train(blots(60, 0)))
    assert scores["copies"] == {"thief": 1, "new": 0}
    assert (
        scores["nearest_training_image"]["thief"]
        < 1e-4
        < 0.1
        < scores["nearest_training_image"]["new"]
    )


@given(arrays(bool, (3, 11)), arrays(bool, (4, 11)))
def test_hamming_distances_count_the_differing_bits(first, second):
    assert np.array_equal(hamming_distances(first, second), (first[:, None] != second).sum(2))


def test_a_hash_finds_altered_copies_and_a_constant_code_only_by_lot():
    pixels = blots(40, 0)
    assert perceptual_hashes(pixels, 64).sum(1).tolist() == [32] * 40
    scores = score_search(pixels, lambda given: np.ones((len(given), 100), bool))
    assert scores == {"model": pytest.approx(1 / 40), "phash": 1, "long_phash": 1}
