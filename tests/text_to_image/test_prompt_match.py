import hashlib

import numpy as np
import torch

from vlrepro.families.text_to_image.evaluate import matches
from vlrepro.families.text_to_image.image_sets import choose_prompts


def test_prompts_are_new_combinations_of_known_words_in_hash_order():
    training = ["red cat", "Blue dog", "medium-dark hat"]
    held_out = ["red cat", "red dog", "green dog", "blue CAT!", "red dog", "dark hat", "red hat"]
    expected = sorted([1, 3, 6], key=lambda row: hashlib.sha256(held_out[row].encode()).hexdigest())
    assert choose_prompts(held_out, training, 200) == expected
    assert choose_prompts(held_out, training, 2) == expected[:2]


def test_a_match_is_the_nearest_picture_and_a_tie_is_a_miss():
    real = torch.tensor([[0.0], [10.0], [20.0], [20.0]])
    drawn = torch.tensor([[5.0], [19.0], [18.0], [99.0]])
    assert matches(drawn, real, np.array([0, 1, 2, 2])).tolist() == [False, False, True, True]


def test_drawing_the_same_for_every_prompt_scores_chance():
    real = torch.rand(50, 9, generator=torch.Generator().manual_seed(0))
    assert matches(torch.zeros(50, 9), real, np.arange(50)).sum() == 1
