from collections import defaultdict
from itertools import groupby, product
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from sign_files import params, prepared, write_split
from vlrepro.families.sign.continuous.ctc import beam_search, label_steps, steps_needed
from vlrepro.families.sign.continuous.decoding import Fusion, GlossModel
from vlrepro.families.sign.continuous.evaluate import Recognitions, choose_decoder
from vlrepro.families.sign.continuous.model import RecogniserConfig

corpora = st.lists(st.lists(st.integers(1, 2), max_size=5), min_size=1, max_size=6)


def certain(path, classes=3):
    return np.log(np.eye(classes)[path] * 0.97 + 0.01)


def exhaustive(log_probs, prior=None):
    shares = defaultdict(float)
    for path in product(range(log_probs.shape[1]), repeat=len(log_probs)):
        labels = tuple(label for label, _ in groupby(path) if label)
        shares[labels] += np.exp(log_probs[range(len(path)), path].sum())

    def score(labels):
        added = (prior.after(labels[:n])[label] for n, label in enumerate((*labels, 0)))
        return np.log(shares[labels]) + (sum(added) if prior else 0)

    return max(shares, key=score)


@given(st.integers(0, 10**6), st.integers(1, 5), st.none() | corpora)
def test_a_wide_beam_equals_exhaustive_search(seed, steps, corpus):
    log_probs = np.log(np.random.default_rng(seed).dirichlet(np.ones(3), steps))
    prior = corpus and Fusion(GlossModel.count(corpus, 3, 3), 0.7, 0.5)
    assert beam_search(log_probs, 100, prior) == exhaustive(log_probs, prior)


@pytest.mark.parametrize("beam", [1, 5])
def test_a_blank_keeps_a_repeat(beam):
    assert beam_search(certain([1, 0, 1]), beam) == (1, 1)
    assert beam_search(certain([1, 1, 0]), beam) == (1,)
    assert beam_search(certain([0, 0]), beam) == ()
    assert steps_needed([1, 1, 2]) == 4


def test_labels_are_placed_where_the_network_marks_them():
    log_probs = certain([0, 1, 1, 1, 0, 1, 2, 0, 0])
    assert label_steps(log_probs, (1, 1, 2)) == [2, 5, 6]
    assert label_steps(certain([2]), (2,)) == [0]
    assert label_steps(log_probs, ()) == []


@given(corpora, st.integers(1, 4), st.lists(st.integers(1, 3), max_size=5))
def test_the_gloss_model_gives_every_gloss_a_share_of_one(corpus, order, prefix):
    shares = GlossModel.count(corpus, 4, order).probs(tuple(prefix))
    assert shares.min() > 0
    assert shares.sum() == pytest.approx(1)


def test_the_gloss_model_has_kneser_neys_figures():
    # Of the five kinds of bigram, two end a sentence, one ends in 1 and two in 2.
    model = GlossModel.count([[1, 2], [1, 2], [1], [2]], 3, 2)
    unigrams = np.array([2, 1, 2]) / 5
    expected = (np.array([0.25, 0, 1.25]) + 0.75 * 2 * unigrams) / 3
    np.testing.assert_allclose(model.probs((1,)), expected)


def test_the_gloss_model_settles_what_the_network_cannot():
    log_probs = np.log([[0.01, 0.97, 0.01, 0.01], [0.02, 0.02, 0.5, 0.46]])
    model = GlossModel.count([[1, 3]] * 3, 4, 2)
    assert beam_search(log_probs, 5) == beam_search(log_probs, 5, Fusion(model, 0, 0)) == (1, 2)
    assert beam_search(log_probs, 5, Fusion(model, 0.5, 0)) == (1, 3)


def chosen(tmp_path, gloss, scores, *changes):
    """For one validation clip with this `gloss`, after training on "A B" alone."""
    write_split(tmp_path / "clips", "train", ["A B"] * 8)
    write_split(tmp_path / "clips", "valid", [gloss])
    settings = params("keypoints.streams={a: [0-2], b: [1-3]}", *changes)
    train, valid, _ = prepared(tmp_path / "clips")
    config = RecogniserConfig.fitted(train, settings.keypoints, settings.network)
    model = SimpleNamespace(config=config, network=config.build())
    return choose_decoder(settings.decode, train, Recognitions(valid, model, "plain", [scores]))


@pytest.mark.parametrize(
    ("setting", "gloss", "head"),
    [("best", "B A", "b"), ("best", "A", "ensemble"), ("a", "B A", "a")],
)
def test_the_head_is_fixed_or_does_best_on_validation_data(tmp_path, setting, gloss, head):
    scores = defaultdict(lambda: certain([1, 0]), b=certain([2, 1]))
    changes = f"decode.head={setting}", "decode.gloss_model_order=null"
    assert chosen(tmp_path, gloss, scores, *changes).head == head


@pytest.mark.parametrize(("gloss", "weight"), [("A B", 2), ("A A", 0)])
def test_validation_data_chooses_the_gloss_models_weight(tmp_path, gloss, weight):
    scores = {"ensemble": np.vstack([certain([1, 0]), np.log([0.01, 0.59, 0.4])])}
    changes = "decode.gloss_model_weights=[0, 2]", "decode.gloss_bonuses=[0]"
    assert chosen(tmp_path, gloss, scores, *changes).fusion.weight == weight
