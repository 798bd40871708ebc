import numpy as np
import pytest
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import Ridge

from vlrepro.families.text_to_image.baselines import most_similar_captions, regress, words
from vlrepro.families.text_to_image.evaluate import CaptionReader

WORDS = np.array(["red", "blue", "cat", "dog", "runs", "sits", "big", "small"])


def test_the_copy_baseline_weighs_rare_words_more():
    training = ["a light skin", "b light skin", "c light skin", "pilot dark", "d light skin"]
    assert most_similar_captions(["pilot light skin", "b skin"], training).tolist() == [3, 1]


def test_words_are_found_in_scripts_with_marks_or_without_spaces():
    assert words("एक काली बिल्ली, T-shirt 黒い猫") == ["एक", "काली", "बिल्ली", "t-shirt", *"黒い猫"]
    assert most_similar_captions(["红色的猫"], ["蓝狗", "一只红猫"]).tolist() == [1]


def test_a_repeated_prompt_copies_each_of_its_pictures_in_turn():
    training = ["bag", "shirt", "bag", "shirt", "bag"]
    assert most_similar_captions(["bag"] * 4 + ["shirt"], training).tolist() == [0, 2, 4, 0, 1]


def test_the_regression_is_scikit_learns_on_words_and_word_pairs():
    rng = np.random.default_rng(0)
    captions = [" ".join(rng.choice(WORDS, rng.integers(1, 6))) for _ in range(50)]
    known, asked = captions[:40], [*captions[40:], "unheard of", ""]
    pixels = rng.integers(256, size=(40, 2, 2, 3), dtype=np.uint8)
    terms = CountVectorizer(ngram_range=(1, 2), binary=True).fit(known)
    targets = pixels.reshape(40, -1).astype(float)
    ridge = Ridge(0.1, fit_intercept=False)
    ridge.fit(terms.transform(known).toarray(), targets - targets.mean(0))
    expected = (ridge.predict(terms.transform(asked).toarray()) + targets.mean(0)).clip(0, 255)
    np.testing.assert_allclose(regress(asked, known, pixels).reshape(12, -1), expected, atol=0.501)


def test_caption_match_is_full_for_the_right_pictures_and_chance_for_one_picture():
    torch.manual_seed(0)
    looks, kinds = torch.randn(8, 16), np.arange(200) % 8
    captions = [f"a {word}" for word in WORDS[kinds]]
    features = looks[kinds] + 0.1 * torch.randn(200, 16)
    reader = CaptionReader(features[:120], [[caption] for caption in captions[:120]])
    new, asked = features[120:], captions[120:]
    assert reader.match(new, asked) == 1
    assert reader.match(new[:1].expand(80, -1), asked) == pytest.approx(0.5)
    assert reader.match(new.roll(1, 0), asked) < 0.6
    assert reader.match(new[:2], ["unheard", "unseen"]) == 0.5
