"""A text model in the layout of MSKA's folders: a whole tokenizer, and a pruned embedding."""

import io
import pickle
import shutil
from dataclasses import replace

import pytest
import sentencepiece
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, MBartConfig

from sign_files import params
from vlrepro import UserError
from vlrepro.families.sign.continuous.text_model import (
    Vocab,
    build_seq2seq,
    new_text_model,
    save_tokenizer,
    seq2seq_config,
)
from vlrepro.pretrained.frozen import load_tokenizer
from vlrepro.pretrained.hub import Pretrained

TEXTS = ["regen im norden", "morgen wind"]
SETTINGS = params("translation.network.mapper=embedding").translation.network


def language_of(folder, texts=TEXTS, glosses=("REGEN",)):
    return new_text_model(replace(SETTINGS, model=str(folder), language="de_DE"), texts, glosses)


def write_model(folder, config, weights, rows):
    """With these rows of each weight that has one for each token."""
    tables = [name for name in weights if name.endswith(("tokens.weight", "shared.weight"))]
    cut = {name: weights[name][rows] for name in (*tables, "lm_head.weight")}
    cut["final_logits_bias"] = weights["final_logits_bias"][:, rows]
    torch.save(weights | cut, folder / "pytorch_model.bin")
    MBartConfig(**config, vocab_size=len(rows)).save_pretrained(folder)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """A whole model, and one with only the tokens of TEXTS, in another order."""
    whole, pieces = tmp_path_factory.mktemp("whole"), io.BytesIO()
    sentencepiece.SentencePieceTrainer.train(
        sentence_iterator=iter([*TEXTS, "sturm"]),
        model_writer=pieces,
        vocab_size=17,
        normalization_rule_name="identity",
        num_threads=1,
        minloglevel=2,
    )
    (whole / "sentencepiece.bpe.model").write_bytes(pieces.getvalue())
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    config = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    config["d_model"] = 16
    MBartConfig(**config).save_pretrained(whole)
    tokenizer = AutoTokenizer.from_pretrained(whole)
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(MBartConfig(**config, vocab_size=len(tokenizer)))
    model.final_logits_bias.normal_()
    write_model(whole, config, model.state_dict(), list(range(len(tokenizer))))
    pruned = shutil.copytree(whole, tmp_path_factory.mktemp("pruned") / "mBart_de")
    used = {*tokenizer(" ".join(TEXTS), add_special_tokens=False).input_ids}
    kept = [0, 1, 2, 3, tokenizer.convert_tokens_to_ids("de_DE"), *sorted(used, reverse=True)]
    write_model(pruned, config, model.state_dict(), kept)
    (pruned / "map_ids.pkl").write_bytes(pickle.dumps({n: row for row, n in enumerate(kept)}))
    return whole, pruned


@pytest.fixture
def pruned(folders, tmp_path):
    return shutil.copytree(folders[1], tmp_path / "copy")


@pytest.mark.parametrize(
    ("name", "texts"),
    # With <unk>, every row is in use, so no weight changes its shape.
    [("map_ids.pkl", TEXTS[:1]), ("old2new_vocab.pkl", [*TEXTS, "regen ß"])],
)
def test_it_gives_the_model_that_the_whole_one_gives(folders, pruned, capsys, name, texts):
    (pruned / "map_ids.pkl").rename(pruned / name)
    found, expected = language_of(pruned, texts), language_of(folders[0], texts)
    assert found.vocab.kept == expected.vocab.kept
    assert seq2seq_config(found.model) == seq2seq_config(expected.model)
    torch.testing.assert_close(found.model.state_dict(), expected.model.state_dict())
    torch.testing.assert_close(found.gloss_vectors, expected.gloss_vectors)
    assert "no row" not in capsys.readouterr().err


def test_tokens_without_a_row_are_said_learned_and_written_after_reloading(pruned, capsys):
    language = language_of(pruned, ["sturm"], ["STURM"])
    assert "map_ids.pkl has no row for 3 of the" in capsys.readouterr().err
    model, tokens = language.model.eval(), torch.tensor([language.vocab.encode("sturm")])
    mean = torch.load(pruned / "pytorch_model.bin")["model.shared.weight"].mean(0)
    torch.testing.assert_close(model.get_input_embeddings().weight[tokens[0, 1]], mean)
    before = torch.cat([torch.tensor([[model.config.decoder_start_token_id]]), tokens[:, :-1]], 1)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        model(input_ids=tokens, decoder_input_ids=before, labels=tokens).loss.backward()
        optimizer.step()
        optimizer.zero_grad()
    save_tokenizer(language.vocab.tokenizer, saved := pruned.parent / "saved")
    written = b"".join(path.read_bytes() for path in saved.iterdir())
    assert str(pruned.parent) not in f"{written!r} {seq2seq_config(model)} {language.label}"
    shutil.rmtree(pruned)
    vocab = Vocab(load_tokenizer(Pretrained(saved, None), ""), language.vocab.kept)
    again = build_seq2seq(seq2seq_config(model)).eval()
    again.load_state_dict(model.state_dict())
    assert vocab.digest == language.vocab.digest
    assert vocab.decode(again.generate(tokens, max_new_tokens=9)[0].tolist()) == "sturm"


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, r"config.json the embedding has \d+ rows.* its map_ids.pkl"),
        (pickle.dumps({0: 0})[:-2], "map_ids.pkl is not a whole pickle"),
        (pickle.dumps([0, 1]), "map_ids.pkl is not a dict"),
        (pickle.dumps({"<s>": 0}), "map_ids.pkl is not a dict"),
        (pickle.dumps({0: 99}), "map_ids.pkl names row 99"),
        (pickle.dumps({0: -1}), "map_ids.pkl names row -1"),
        (pickle.dumps({0: 0, 1: 1, 2: 2}), "map_ids.pkl has no row for token"),
    ],
    ids=["absent", "cut short", "a list", "of texts", "beyond", "negative", "no language"],
)
def test_a_missing_or_damaged_map_is_named(pruned, content, message):
    (pruned / "map_ids.pkl").unlink()
    if content:
        (pruned / "map_ids.pkl").write_bytes(content)
    with pytest.raises(UserError, match=message):
        language_of(pruned)


def test_an_unused_special_token_needs_no_row(folders, tmp_path):
    """As <mask> has none in BART for summaries."""
    folder = shutil.copytree(folders[0], tmp_path / "copy")
    tokenizer = AutoTokenizer.from_pretrained(folder)
    tokenizer.add_special_tokens({"mask_token": "<gap>"})
    tokenizer.save_pretrained(folder)
    assert language_of(folder).vocab.kept == language_of(folders[0]).vocab.kept
