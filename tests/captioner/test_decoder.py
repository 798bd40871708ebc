"""The decoder's defining properties, on random trees and random weights."""

from dataclasses import replace
from itertools import product

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from vlrepro.data.image_features import Features
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.families.captioner.data import TrainingDataset, ValidationDataset
from vlrepro.families.captioner.model import log_probs
from vlrepro.families.captioner.network import Decoder, Sizes
from vlrepro.families.captioner.settings import DecoderSettings
from vlrepro.families.captioner.task import CaptionTask
from vlrepro.families.captioner.trees import (
    CONTINUATION,
    GENERIC,
    HEAD,
    LABEL,
    ROOT,
    TOKEN,
    pack,
    reordered,
    require_forest,
    token_tree,
)

SETTINGS = DecoderSettings("tree", True, 2, 3, 2, 16, 0.1, 0.0, 5, learns_ends=False)
SIZES = Sizes(pieces=3, labels=6, positions=8, image_tokens=4, image_width=5)
FEATURES = torch.randn(4, 2, 4, 5, generator=torch.Generator().manual_seed(0))
# A red cup: the noun is the root, and the two others hang on it.
PHRASE = np.array([[0, 3, 2], [1, 4, 2], [2, 5, ROOT]], dtype=np.int32)


def decoder(**changes):
    """With weights large enough for every dependence to show."""
    torch.manual_seed(0)
    model = Decoder(replace(SETTINGS, **changes), SIZES)
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape)
    return model.eval()


@st.composite
def trees(draw, most=8):
    order = draw(st.permutations(range(draw(st.integers(1, most)))))
    tree = np.zeros((len(order), 3), dtype=np.int32)
    for rank, token in enumerate(order):
        head = draw(st.sampled_from(order[:rank] or [ROOT]))
        tree[token] = draw(st.integers(0, 2)), draw(st.integers(0, 5)), head
    return tree


def ancestors(tree, token):
    head = tree[token, HEAD]
    return set() if head == ROOT else {head} | ancestors(tree, head)


@torch.no_grad()
def logits(model, tree):
    return model.token_logits(model.states(FEATURES[:1], pack([[tree]])))


def scores(model, group, features=FEATURES[:1]):
    return np.array([per_token.sum() for per_token in log_probs(model, features, [group])[0]])


def test_the_tree_of_a_word_in_two_tokens():
    tree = token_tree([1, 2, ROOT], [3, 4, 5], [[10], [11, 12], [13]], 75)
    assert tree[:, LABEL].tolist() == [3, 4, CONTINUATION, 5]
    assert [ancestors(tree, token) for token in range(4)] == [{1, 2, 3}, {3}, {1, 3}, set()]


@given(trees(), st.data())
def test_cutting_only_removes_tokens_from_the_ancestors(words, data):
    tokens = [[0] * data.draw(st.integers(1, 3)) for _ in words]
    whole = token_tree(words[:, HEAD], words[:, LABEL], tokens, 75)
    most = data.draw(st.integers(1, len(whole)))
    cut = token_tree(words[:, HEAD], words[:, LABEL], tokens, most)
    assert len(cut) == most
    for token in range(most):
        assert ancestors(cut, token) == {n for n in ancestors(whole, token) if n < most}


@pytest.mark.parametrize(
    ("heads", "message"),
    [
        ([1, 2, 1, ROOT], "item 7: the parse has a cycle"),
        ([0], "item 7: the parse has a cycle through word 1"),
        ([ROOT, 2], "item 7: the head of word 2 is outside"),
        ([ROOT, -2], "item 7: the head of word 2 is outside"),
    ],
)
def test_a_parse_that_is_no_tree_is_refused(heads, message):
    with pytest.raises(UserError, match=message):
        require_forest(heads, "item 7")


@given(trees(), st.sampled_from(["tree", "sequential", "parallel"]), st.data())
def test_a_token_changes_the_logits_of_its_descendants_and_no_others(tree, order, data):
    model, changed = decoder(), data.draw(st.integers(0, len(tree) - 1))
    expected = {
        "tree": [changed in ancestors(tree, token) for token in range(len(tree))],
        "sequential": [token > changed for token in range(len(tree))],
        "parallel": [False] * len(tree),
    }[order]
    tree = reordered(tree, order, labels=True)
    other = tree.copy()
    other[changed, TOKEN] = (tree[changed, TOKEN] + 1) % 3
    assert (logits(model, tree) != logits(model, other)).any(1).tolist() == expected


@given(trees(most=4), st.sampled_from(["tree", "sequential", "parallel"]))
def test_the_probabilities_of_all_strings_sum_to_one(tree, order):
    strings = [np.column_stack([s, tree[:, 1:]]) for s in product(range(3), repeat=len(tree))]
    assert np.exp(scores(decoder(order=order), strings)).sum() == pytest.approx(1, abs=1e-5)


@given(st.lists(st.lists(trees(), min_size=1, max_size=30), min_size=1, max_size=4), st.data())
def test_scores_ignore_batch_size_padding_and_order(groups, data):
    model = decoder()
    groups = [data.draw(st.permutations(group)) for group in groups]
    together = log_probs(model, FEATURES[: len(groups)], groups, data.draw(st.integers(1, 4)))
    for image, (group, found) in enumerate(zip(groups, together, strict=True)):
        for tree, per_token in zip(group, found, strict=True):
            [[alone]] = log_probs(model, FEATURES[image : image + 1], [[tree]])
            np.testing.assert_allclose(per_token, alone, atol=1e-4)


@given(trees())
def test_one_pass_equals_revealing_the_tree_level_by_level(tree):
    model, total = decoder(), 0.0
    depths = np.array([len(ancestors(tree, token)) for token in range(len(tree))])
    for depth in range(depths.max() + 1):
        known = tree.copy()
        known[depths >= depth, TOKEN] = 0
        level = np.flatnonzero(depths == depth)
        total += logits(model, known).log_softmax(1)[level, tree[level, TOKEN]].sum().item()
    assert scores(model, [tree])[0] == pytest.approx(total, abs=1e-4)


def test_positions_tell_siblings_apart():
    twins = np.array([[0, 4, 2], [0, 4, 2], [2, 5, ROOT]])
    first, second, _ = logits(decoder(), twins)
    assert (first - second).abs().max() > 0.01


@pytest.mark.parametrize("layers", [1, 2])
def test_the_image_changes_the_score_through_the_layers_that_are_used(layers):
    model, changes = decoder(encoder_layers=layers), []
    for layer in (0, 1):
        other = FEATURES[:1].clone()
        other[0, layer] = FEATURES[1, layer]
        changes.append(scores(model, [PHRASE], other)[0] != scores(model, [PHRASE])[0])
    assert changes == [layers == 2, True]


@pytest.mark.parametrize(
    ("changes", "matters"),
    [({}, True), ({"labels": False}, False), ({"order": "mixed"}, False)],
)
def test_labels_matter_only_in_tree_order_with_labels(changes, matters):
    other = PHRASE.copy()
    other[0, LABEL] = 5
    first, second = scores(decoder(**changes), [PHRASE, other])
    assert (first != second) == matters


def test_the_loss_is_the_negative_score_and_trains_every_weight():
    model, group = decoder(), [PHRASE, reordered(PHRASE, "sequential", True)]
    loss = CaptionTask().loss(model, {"features": FEATURES[:1], **pack([group])}, None)
    assert (loss.total.item(), loss.count) == (pytest.approx(-scores(model, group).sum()), 6)
    loss.total.backward()
    assert [name for name, weight in model.named_parameters() if not weight.grad.any()] == []


def test_an_unlikely_token_does_not_underflow_and_nan_is_refused():
    model = decoder()
    model.norm.weight.data *= 1000
    found = scores(model, [np.array([[token, 3, ROOT]]) for token in range(3)])
    assert -1e6 < found.min() < -200
    model.norm.weight.data[0] = torch.nan
    with pytest.raises(UserError, match="not finite"):
        scores(model, [PHRASE])


class Numbered(Features):
    """An image's features are its number."""

    def take(self, rows):
        return torch.tensor(rows, dtype=torch.float32)[:, None, None, None].expand(-1, 2, 4, 5)


@given(st.lists(st.integers(1, 12), min_size=1, max_size=6), st.integers(1, 5))
def test_an_epoch_sees_every_caption_once_with_its_own_image(counts, most):
    captions = [np.array([[number, 0, ROOT]]) for number in range(sum(counts))]
    settings = replace(SETTINGS, captions_per_example=most)
    examples = TrainingDataset(Numbered(), captions, np.array(counts), settings)
    rows = np.arange(len(examples))
    batch = examples.batch(rows, Randomness.of(rows, "test"))
    width = batch["piece"].shape[1]
    images = batch["features"][batch["real"] // width, 0, 0, 0].tolist()
    seen = zip(batch["piece"].flatten()[batch["real"]].tolist(), images, strict=True)
    assert sorted(seen) == list(enumerate(np.repeat(range(len(counts)), counts)))
    assert (batch["real"] // width).bincount().max() <= most


def test_the_mixed_order_is_parallel_for_three_quarters_and_some_examples_are_blind():
    settings, rows = replace(SETTINGS, order="mixed", blind_share=0.1), np.arange(2000)
    examples = TrainingDataset(Numbered(), [PHRASE] * 2000, np.ones(2000, int), settings)
    batch = examples.batch(rows, Randomness.of(rows, "test"))
    links = batch["ancestors"].sum((1, 2))
    assert set(links.tolist()) == {0, 3}
    assert (links == 0).float().mean() == pytest.approx(0.75, abs=0.03)
    assert (batch["label"] == GENERIC).all()
    assert batch["blind"].float().mean() == pytest.approx(0.1, abs=0.02)


def test_a_blind_example_does_not_see_its_image():
    batch = {**pack([[PHRASE]]), "blind": torch.tensor([True])}
    first, second = (
        CaptionTask().loss(decoder(), {**batch, "features": FEATURES[n : n + 1]}, None).total
        for n in (0, 1)
    )
    assert first == second


def test_validation_counts_a_tie_as_wrong_and_allows_any_number_of_negatives():
    model, task = decoder(), CaptionTask()
    captions = [np.array([[token, 3, ROOT]]) for token in range(3)]
    worst, middle, best = scores(model, captions, Numbered().take([0])).argsort().tolist()
    items = [[best, worst], [best, middle, worst], [middle, worst, best], [best, best]]
    examples = ValidationDataset(Numbered(), captions, [(0, items[:1]), (0, items[1:])], SETTINGS)
    with torch.no_grad():
        found = task.score([task.validation_step(model, examples.batch(np.arange(2), None), None)])
    assert (found["error"], found["ties"]) == (0.5, 0.25)
