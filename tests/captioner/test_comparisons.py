"""Swaps, and other people's models."""

import string
from random import Random

import numpy as np
import pytest
import torch
import transformers
from PIL import Image

from support import CPU
from vlrepro.errors import UserError
from vlrepro.families.captioner.benchmarks.sets import StoredItem, SwapSet
from vlrepro.families.captioner.comparisons import outside_scorer, swapped
from vlrepro.families.captioner.parser import Parser
from vlrepro.families.registry import find_family

SMALL = {
    "hidden_size": 16,
    "intermediate_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
PIXELS = np.random.default_rng(0).integers(0, 256, (2, 16, 16, 3), dtype=np.uint8)
TEXTS = ["a b c", "c b"]


class Pictures(list):
    def take(self, rows):
        return PIXELS[rows]


SET = SwapSet([StoredItem("nouns", "", None, [1, 0], TEXTS)], Pictures(PIXELS))


@pytest.mark.parametrize(
    ("caption", "false"),
    [
        (
            "An old man pets a brown dog.",
            {
                "nouns": "an old dog pets a brown man .",
                "attributes": "a brown man pets an old dog .",
            },
        ),
        ("A man and a woman", {}),
        ("A big brown dog", {}),
        ("A black dog chases a white dog.", {}),
        ("The dogs chase a ball.", {}),
        ("A boy hits a tennis ball.", {}),
    ],
)
def test_swaps_keep_the_grammar_and_skip_what_may_stay_true(parser_folder, caption, false):
    (words,) = Parser(parser_folder, "").parse([caption])
    found = dict(swapped(words, Random(0)))
    assert {kind: pair[1] for kind, pair in found.items()} == false
    assert all(pair[0] == "an old man pets a brown dog ." for pair in found.values())


def tokenizer():
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *string.ascii_lowercase]
    names = ["input_ids", "attention_mask"]
    vocabulary = {token: number for number, token in enumerate(tokens)}
    return transformers.BertTokenizer(vocab=vocabulary, model_input_names=names)


def saved(folder, model, processor):
    model.save_pretrained(folder)
    processor.save_pretrained(folder)
    return outside_scorer(str(folder), CPU)


def test_a_dual_encoder_gives_the_cosines_of_its_own_forward_pass(tmp_path):
    torch.manual_seed(0)
    text = {**SMALL, "vocab_size": 31, "eos_token_id": 3, "max_position_embeddings": 8}
    config = transformers.CLIPConfig(
        text_config=text, vision_config={**SMALL, "image_size": 16, "patch_size": 8}
    )
    pictures = transformers.CLIPImageProcessor(size=16, crop_size=16)
    model, processor = (
        transformers.CLIPModel(config).eval(),
        transformers.CLIPProcessor(pictures, tokenizer()),
    )
    (table,) = saved(tmp_path, model, processor)(SET)
    given = processor(text=TEXTS, images=[*PIXELS[::-1].copy()], padding=True, return_tensors="pt")
    expected = model(**given).logits_per_image / model.logit_scale.exp()
    np.testing.assert_allclose(table, expected.detach(), atol=1e-5)


def test_a_writer_of_text_gives_the_likelihood_of_its_own_loss(tmp_path):
    torch.manual_seed(0)
    text = {
        **SMALL,
        "vocab_size": 31,
        "encoder_hidden_size": 16,
        "bos_token_id": 2,
        "sep_token_id": 3,
    }
    vision = {**SMALL, "image_size": 16, "patch_size": 8, "initializer_range": 0.5}
    model = transformers.BlipForConditionalGeneration(
        transformers.BlipConfig(text_config=text, vision_config=vision)
    )
    processor = transformers.BlipProcessor(transformers.BlipImageProcessor(size=16), tokenizer())
    (table,) = saved(tmp_path, model.eval(), processor)(SET)
    given = processor(text=TEXTS[1], images=Image.fromarray(PIXELS[1]), return_tensors="pt")
    assert table[0, 1] == pytest.approx(
        -3 * model(**given, labels=given["input_ids"]).loss.item(), abs=1e-4
    )


def test_another_kind_of_model_is_refused(tiny_t5):
    with pytest.raises(UserError, match=r"comparisons\.models.*neither like CLIP"):
        outside_scorer(str(tiny_t5), CPU)


def test_an_outside_model_has_its_own_row_in_a_report():
    scores = {"model": 0.9, "outside_siglip-base": 0.6, "per_piece": 0.1}
    cells = find_family("captioner").card.cells({"swaps": {"accuracy": {"overall": scores}}}, {})
    assert [(cell.scorer, cell.value) for cell in cells] == [("Model", 0.9), ("siglip-base", 0.6)]
