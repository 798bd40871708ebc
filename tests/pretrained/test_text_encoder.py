import shutil

import pytest
import torch
from safetensors.torch import load_file, save_file
from sentencepiece import SentencePieceTrainer

from support import CPU
from vlrepro.errors import UserError
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.text_encoders import TextEncoder


def encoder_in(folder):
    return TextEncoder(find_pretrained(str(folder), "key"), 12, CPU)


def test_a_caption_is_encoded_alike_alone_and_in_a_batch(tiny_t5):
    encoder = encoder_in(tiny_t5)
    together, mask = encoder.encode(["", "cat", "far too long a caption"])
    assert mask.sum(1).tolist() == [1, 5, 12]
    torch.testing.assert_close(
        together[1, :5], encoder.encode(["  cat\n"])[0][0], atol=2e-3, rtol=0
    )


def test_an_over_long_prompt_is_refused_with_its_place(tiny_t5):
    with pytest.raises(
        UserError, match=r"line 2: .* has 13 pieces, and the model reads at most 12"
    ):
        encoder_in(tiny_t5).check_prompts([("a" * 10, "line 1"), ("a" * 11, "line 2")])


def test_a_huge_text_never_reaches_the_tokenizer(tiny_t5):
    encoder, lengths = encoder_in(tiny_t5), []
    tokenizer = encoder.tokenizer
    encoder.tokenizer = lambda texts, **options: (
        lengths.extend(map(len, texts)) or tokenizer(texts, **options)
    )
    with pytest.raises(UserError, match=r"line 1: .* has 20,000,000 characters"):
        encoder.check_prompts([("cats " * 4_000_000, "line 1")])
    assert lengths == []
    assert encoder.tokenize(["cats " * 20_000])[0].equal(encoder.tokenize(["cats " * 9])[0])
    assert max(lengths) == 12 * 32


def test_a_t5_with_only_a_sentencepiece_model_loads(tiny_t5, tmp_path):
    folder = shutil.copytree(tiny_t5, tmp_path / "t5", ignore=shutil.ignore_patterns("tokenizer*"))
    with (folder / "spiece.model").open("wb") as file:
        ids = {"pad_id": 0, "eos_id": 1, "unk_id": 2, "bos_id": -1}
        SentencePieceTrainer.train(
            sentence_iterator=iter(["a cat"]), model_writer=file, vocab_size=7, **ids
        )
    assert encoder_in(folder).encode(["cat"])[1].sum() == 5


def test_a_saved_encoder_stands_alone(tiny_t5, tmp_path):
    original = encoder_in(shutil.copytree(tiny_t5, tmp_path / "source"))
    original.save(tmp_path / "saved", copy_weights=False)
    shutil.rmtree(tmp_path / "source")
    moved = (tmp_path / "saved").rename(tmp_path / "moved")
    assert torch.equal(TextEncoder.load(moved, CPU).encode(["cat"])[0], original.encode(["cat"])[0])
    assert not any(str(tmp_path) in file.read_text() for file in moved.rglob("*.json"))


@pytest.mark.parametrize("reference", ["./gone", "/no/such/folder", "a/b/c", "~/no-such-t5"])
def test_a_missing_folder_is_not_mistaken_for_a_hub_name(reference):
    with pytest.raises(UserError, match="that folder does not exist"):
        find_pretrained(reference, "key")


@pytest.mark.parametrize(
    ("lost", "message"),
    [
        ("config.json", "no config.json"),
        ("model.*", "cannot be loaded"),
        ("tokenizer*", "tokenizer"),
    ],
)
def test_an_incomplete_folder_is_explained(tiny_t5, tmp_path, lost, message):
    folder = shutil.copytree(tiny_t5, tmp_path / "t5", ignore=shutil.ignore_patterns(lost))
    with pytest.raises(UserError, match=message):
        encoder_in(folder)


def test_missing_weights_are_not_replaced_by_random_ones(tiny_t5, tmp_path):
    path = shutil.copytree(tiny_t5, tmp_path / "t5") / "model.safetensors"
    save_file({name: w.clone() for name, w in load_file(path).items() if ".q." not in name}, path)
    with pytest.raises(UserError, match="lacks 1 weights"):
        encoder_in(path.parent)
