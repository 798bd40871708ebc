"""Beam search, and the scores of written captions."""

import math
from itertools import product

import numpy as np
import pytest
import torch

from vlrepro.families.captioner.beam_search import BeamSearch, detokenise
from vlrepro.families.captioner.comparisons import borrowed_captions
from vlrepro.families.captioner.network import Decoder, Sizes
from vlrepro.families.captioner.settings import DecoderSettings
from vlrepro.families.captioner.trees import pack, reordered
from vlrepro.metrics.captions import bleu4, cider
from vlrepro.metrics.matching import Regression
from vlrepro.pretrained.tokenization import train_bpe

FEATURES = 3 * torch.randn(6, 2, 4, 5, generator=torch.Generator().manual_seed(0))
REFERENCES = [
    ["A dog runs on the grass.", "the brown dog is running"],
    ["two children play in the snow", "Kids are playing in the snow!", "a child"],
    ["a man rides a bike down a hill"],
]
WRITTEN = ["a brown dog runs on the grass", "two kids play in the snow", "a man rides a horse"]


@pytest.fixture(scope="module")
def decoder():
    torch.manual_seed(0)
    settings = DecoderSettings("sequential", True, 2, 2, 2, 16, 0.0, 0.0, 5, learns_ends=True)
    model = Decoder(settings, Sizes(pieces=3, labels=3, positions=3, image_tokens=4, image_width=5))
    for weight in model.parameters():
        weight.data += 0.3 * torch.randn(weight.shape)
    return model.eval().requires_grad_(False)


def log_prob(decoder, features, tokens, ends=True):
    tree = reordered(np.array([[token, 0, 0] for token in tokens]), "sequential", labels=False)
    is_last = (torch.arange(len(tokens)) == len(tokens) - 1) & ends
    return float(decoder(features[None], pack([[tree]]) | {"is_last": is_last}).sum())


CAPTIONS = [tokens for length in (1, 2, 3) for tokens in product(range(3), repeat=length)]


def test_the_probabilities_of_captions_of_all_lengths_sum_to_one(decoder):
    ended = [log_prob(decoder, FEATURES[0], tokens) for tokens in CAPTIONS]
    longer = [log_prob(decoder, FEATURES[0], tokens, False) for tokens in CAPTIONS[-27:]]
    assert sum(map(math.exp, ended + longer)) == pytest.approx(1, abs=1e-5)


@pytest.mark.parametrize("penalty", [0, 2])
def test_a_wide_search_finds_the_best_caption(decoder, penalty):
    best = [
        max(CAPTIONS, key=lambda tokens: log_prob(decoder, each, tokens) / len(tokens) ** penalty)
        for each in FEATURES
    ]
    assert BeamSearch(64, penalty)(decoder, FEATURES) == best


def test_an_images_caption_does_not_depend_on_the_others(decoder):
    search = BeamSearch(2, 2)
    assert search(decoder, FEATURES) == [search(decoder, each[None])[0] for each in FEATURES]


def test_tokens_become_a_sentence():
    words = ["a", "man", "'s", "t", "-", "shirt", "(", "café", ")", ",", "is", "n't", "red", "."]
    tokenizer = train_bpe([words], 260)
    tokens = [token for word in words for token in tokenizer.encode(word).ids]
    assert detokenise(tokenizer, tokens) == "A man's t-shirt (café), isn't red."


def test_scores_equal_those_of_cocos_own_code():
    assert bleu4(REFERENCES, WRITTEN) == pytest.approx(58.250, abs=1e-3)
    assert cider(REFERENCES, WRITTEN) == pytest.approx(379.283, abs=1e-3)


def test_the_consensus_is_the_caption_that_most_neighbours_agree_with():
    known = torch.eye(12)[:, :11] + 0.5 * torch.eye(11)[[0] * 10 + [10] * 2]
    texts = [["an odd one"], ["a dog"], ["a dog runs"], ["a dog runs off"], ["dog runs"]]
    texts += [[f"thing {n}"] for n in range(7)]
    found = borrowed_captions(known, texts, known[:1])
    assert found == {"nearest": ["an odd one"], "consensus": ["a dog runs"]}


def test_the_regression_matches_new_pictures_with_their_texts_despite_noise():
    torch.manual_seed(0)
    pictures = torch.randn(150, 100)
    texts = pictures[:, :8] @ torch.randn(8, 16) + 2 * torch.randn(150, 16) + 5
    fitted = Regression(pictures[:100], texts[:100])
    scores = fitted.pictures(pictures[100:]) @ fitted.texts(texts[100:]).T
    assert (scores.diagonal()[:, None] > scores).float().mean() > 0.8
