"""Prompts must be read exactly as transformers read the training captions."""

import shutil

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from safetensors.torch import load_file, save_file
from transformers import T5Config, T5EncoderModel

from support import CPU
from vlrepro.errors import UserError
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.text_encoders import TextEncoder, load_prompt_encoder

T5_SMALL = "google-t5/t5-small@df1b051c49625cf57a3d0d8d3863ed4d13564fe4"


def saved(source, folder, precision="float32"):
    encoder = TextEncoder(find_pretrained(str(source), "key"), 400, CPU, precision)
    encoder.encode(["which sets the tokenizer's padding", ""])
    encoder.save(folder, copy_weights=True)
    return encoder


@pytest.fixture(scope="module", params=["gated", "real"])
def encoders(request, tiny_t5, tmp_path_factory):
    folder, source = tmp_path_factory.mktemp("encoder"), T5_SMALL
    if request.param == "gated":
        config = T5Config(
            vocab_size=99,
            d_model=16,
            d_kv=4,
            d_ff=24,
            num_layers=2,
            num_heads=3,
            feed_forward_proj="gated-gelu",
        )
        torch.manual_seed(0)
        T5EncoderModel(config).save_pretrained(source := shutil.copytree(tiny_t5, folder / "t5"))
    return saved(source, folder / "saved"), load_prompt_encoder(folder / "saved", CPU)


@given(st.text("ab c.é猫😀Ａ²ﬁ\u200b<>/\t", max_size=30))
@example("a </s> <extra_id_0> <pad>")
@example("woman farmer " * 25)
def test_tokens_and_vectors_are_equal_to_the_last_bit(encoders, text):
    theirs, ours = encoders
    assert type(ours) is not TextEncoder
    assert ours.reads(text) == theirs.reads(text)
    assert ours.token_ids([text]) == theirs.token_ids([text])
    torch.testing.assert_close(ours.encode([text]), theirs.encode([text]), rtol=0, atol=0)


def test_other_kinds_and_faults_are_left_to_transformers(tiny_t5, tmp_path):
    halved = saved(tiny_t5, tmp_path / "halved", "bfloat16")
    loaded = load_prompt_encoder(tmp_path / "halved", CPU)
    assert torch.equal(loaded.encode(["cat"])[0], halved.encode(["cat"])[0])
    saved(tiny_t5, tmp_path / "cut")
    weights = load_file(file := tmp_path / "cut/t5/model.safetensors")
    save_file({name: w.clone() for name, w in weights.items() if "final" not in name}, file)
    with pytest.raises(UserError, match="lacks 1 weights"):
        load_prompt_encoder(tmp_path / "cut", CPU)
