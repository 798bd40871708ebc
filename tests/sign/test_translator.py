import math
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from tokenizers import normalizers
from transformers import (
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    BartConfig,
    BertTokenizer,
    MBartConfig,
    T5Config,
)

from sign_files import params, prepared, write_split
from support import CPU, train_settings
from vlrepro import UserError
from vlrepro.engine.fit import Job, fit
from vlrepro.engine.optimizers import Optimizers, scale_rate
from vlrepro.engine.randomness import Randomness
from vlrepro.families.sign.continuous.data import ClipDataset
from vlrepro.families.sign.continuous.model import Model, RecogniserConfig
from vlrepro.families.sign.continuous.task import TranslationTask, recognise, smoothed_loss
from vlrepro.families.sign.continuous.text_model import (
    Vocab,
    _with_punctuation_restored,
    build_seq2seq,
    new_text_model,
    save_tokenizer,
    seq2seq_config,
)
from vlrepro.families.sign.continuous.translator import NO_TOKEN, Translator

SMOKE = params("network.dropout=0", "translation.network.dropout=0")
WORDS = {"A": "rain", "B": "wind", "C": "sun"}


def english(gloss):
    return " and ".join(WORDS[name] for name in reversed(gloss.split()))


def parts(tmp_path, **changes):
    write_split(tmp_path / "clips", "train", text=english)
    train = prepared(tmp_path / "clips", "data.valid_share=0")[0]
    config = RecogniserConfig.fitted(train, SMOKE.keypoints, SMOKE.network)
    settings = replace(SMOKE.translation.network, **changes)
    torch.manual_seed(0)
    language = new_text_model(settings, train.texts, config.glosses.names)
    model, vocab = Translator(config.build(), language.model, settings.mapper), language.vocab
    task = TranslationTask(0.2, vocab, SMOKE.decode.text, train.texts, "word")
    return model, task, ClipDataset(train, config, None, list(map(vocab.encode, train.texts)))


def batch(examples, rows):
    rng = Randomness.of(rows, "test")
    return examples.batch(np.array(rows), rng), rng


@pytest.fixture(scope="module")
def tiny_mbart(tmp_path_factory, tiny_t5):
    """Like the real one, it has no token to start with but a language's."""
    folder, tokenizer = tmp_path_factory.mktemp("mbart"), AutoTokenizer.from_pretrained(tiny_t5)
    tokenizer.add_special_tokens({"extra_special_tokens": ["de_DE"]})
    tokenizer.save_pretrained(folder)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 8}
    sizes = {f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()}
    marks = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "scale_embedding": True}
    config = MBartConfig(vocab_size=len(tokenizer), d_model=16, **sizes, **marks)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(folder)
    return str(folder)


def test_the_smoothed_loss_is_the_distance_from_the_papers_targets():
    targets = torch.tensor([0.1, 0.0, 0.8, 0.1])
    tokens = torch.tensor([[2, NO_TOKEN]])
    assert (
        smoothed_loss(targets.clamp(min=1e-20).log().expand(1, 2, 4), tokens, 0.2, 1).abs() < 1e-6
    )
    expected = 0.8 * math.log(3.2) + 0.2 * math.log(0.4)
    assert smoothed_loss(torch.zeros(1, 2, 4), tokens, 0.2, 1) == pytest.approx(expected)


def test_learned_tokens_spell_any_training_text():
    texts = ["es regnet , süden .", "明天我们去学校。", "50% <b> </s> <pad> =1_x <eos token>"]
    vocab = new_text_model(SMOKE.translation.network, texts * 2, []).vocab
    assert [vocab.decode(vocab.encode(text)) for text in texts] == texts


def test_a_cut_down_model_scores_its_tokens_as_the_whole_one_does(tiny_mbart):
    settings = replace(SMOKE.translation.network, model=tiny_mbart, language="de_DE")
    language = new_text_model(settings, ["rain", "wind"], ["RAIN"])
    vocab, whole = language.vocab, AutoModelForSeq2SeqLM.from_pretrained(tiny_mbart).eval()
    start = language.model.config.decoder_start_token_id
    assert vocab.tokenizer.convert_ids_to_tokens(vocab.kept[start]) == "de_DE"
    assert len(vocab.kept) == len({*"▁rainwind"}) + 4
    ids, kept = torch.tensor([[start, *vocab.encode("wind")]]), torch.tensor(vocab.kept)
    found = language.model.eval()(input_ids=ids, decoder_input_ids=ids).logits
    expected = whole(input_ids=kept[ids], decoder_input_ids=kept[ids]).logits[..., kept]
    torch.testing.assert_close(found, expected)
    for code, message in ((None, "no token to start"), ("de_de", "Did you mean|de_DE")):
        with pytest.raises(UserError, match=message):
            new_text_model(replace(settings, language=code), ["rain"], ["RAIN"])


@pytest.mark.parametrize("mapper", ["projection", "embedding"])
def test_a_translation_is_independent_of_its_batch(tmp_path, tiny_mbart, mapper):
    model, task, examples = parts(tmp_path, model=tiny_mbart, language="de_DE", mapper=mapper)
    assert model.scale == 4
    model.eval().requires_grad_(False)
    whole, _ = batch(examples, range(8))
    together = model(recognise(model.recogniser, whole), whole["pieces"])
    for row in range(8):
        one, _ = batch(examples, [row])
        (alone,) = model(recognise(model.recogniser, one), one["pieces"])
        torch.testing.assert_close(together[row, : len(alone)], alone, atol=1e-5, rtol=0)
    single = [
        task.validation_step(model, *batch(examples, [row])).hypotheses[0] for row in range(8)
    ]
    assert task.validation_step(model, *batch(examples, range(8))).hypotheses == single


@pytest.mark.parametrize("optimizer", ["adam", "muon"])
def test_each_part_learns_at_its_own_rate(tmp_path, optimizer):
    moves = {}
    for rate in (1, 10):
        model, task, examples = parts(tmp_path / str(rate))
        scale_rate(model.mapper, rate)
        scale_rate(model.recogniser, 0)
        before = {name: weight.clone() for name, weight in model.train().state_dict().items()}
        task.loss(model, *batch(examples, range(4))).total.backward()
        Optimizers(model, train_settings(optimizer=optimizer)).step(0.001)
        moves[rate] = {name: weight - before[name] for name, weight in model.state_dict().items()}
    for name, move in moves[10].items():
        factor = {"mapper": 10, "recogniser": 0}.get(name.split(".")[0], 1)
        torch.testing.assert_close(move, factor * moves[1][name], atol=1e-5, rtol=0)
    assert moves[1]["mapper.0.weight"].abs().max() > 1e-4


@pytest.mark.slow
@pytest.mark.parametrize("changes", [{"width": 32}, {"width": 32, "mapper": "embedding"}])
def test_a_small_translator_overfits_a_few_clips(tmp_path, changes):
    model, task, examples = parts(tmp_path, **changes)
    settings = train_settings(steps=250, optimizer="muon", clip_norm=10.0)
    outcome = fit(Job(model, task, examples, examples, settings, 0), tmp_path / "work", CPU)
    assert outcome.history[-1]["valid_bleu4"] == pytest.approx(100)


def test_a_head_of_its_own_survives_cutting_down_and_reloading(tiny_t5, tmp_path):
    """As Flan-T5 and mT5 have."""
    config = T5Config.from_pretrained(tiny_t5, is_encoder_decoder=True)
    config.decoder_start_token_id = 0
    whole = AutoModelForSeq2SeqLM.from_config(config).eval()
    whole.lm_head.weight = torch.nn.Parameter(torch.randn(whole.lm_head.weight.shape))
    whole.save_pretrained(tmp_path)
    AutoTokenizer.from_pretrained(tiny_t5).save_pretrained(tmp_path)
    language = new_text_model(
        replace(SMOKE.translation.network, model=str(tmp_path)), ["rain"], ["A"]
    )
    again = build_seq2seq(seq2seq_config(language.model)).eval()
    again.load_state_dict(language.model.state_dict())
    ids, kept = torch.tensor([language.vocab.encode("rain")]), torch.tensor(language.vocab.kept)
    expected = whole(input_ids=kept[ids], decoder_input_ids=kept[ids]).logits[..., kept]
    torch.testing.assert_close(again(input_ids=ids, decoder_input_ids=ids).logits, expected)


def test_a_tokenizer_without_an_end_takes_its_models(tmp_path):
    """As Chinese BART's, which is BERT's."""
    names = ["[PAD]", "[UNK]", "unused", "[CLS]", "[SEP]", "[MASK]", "rain", "wind"]
    BertTokenizer(vocab={name: n for n, name in enumerate(names)}).save_pretrained(tmp_path)
    marks = {"pad_token_id": 0, "bos_token_id": 3, "eos_token_id": 4, "decoder_start_token_id": 4}
    config = BartConfig(vocab_size=8, d_model=16, encoder_layers=1, decoder_layers=1, **marks)
    AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path)
    settings = replace(SMOKE.translation.network, model=str(tmp_path))
    language = new_text_model(settings, ["wind rain"], ["A"])
    assert language.vocab.encode("rain") == [3, language.model.config.eos_token_id] == [3, 2]
    save_tokenizer(language.vocab.tokenizer, tmp_path / "saved")
    assert AutoTokenizer.from_pretrained(tmp_path / "saved").eos_token == "[SEP]"


def test_the_embedding_mapper_starts_from_each_glosss_spelling(tmp_path, tiny_mbart):
    model, *_ = parts(tmp_path, model=tiny_mbart, language="de_DE", mapper="embedding")
    settings = replace(SMOKE.translation.network, model=tiny_mbart, language="de_DE")
    model.start_from(new_text_model(settings, ["rain"], ["A", "B", "C"]).gloss_vectors)
    table = AutoModelForSeq2SeqLM.from_pretrained(tiny_mbart).get_input_embeddings().weight
    spelling = AutoTokenizer.from_pretrained(tiny_mbart)("b", add_special_tokens=False).input_ids
    blank, _, second, _ = model.mapper(torch.eye(4))
    assert not blank.any()
    torch.testing.assert_close(second, table[spelling].mean(0))


@pytest.mark.parametrize(
    ("protocol", "text", "expected"),
    [
        ("phoenix-2014t", "am 3. mai.", "am 3. mai ."),
        ("phoenix-2014t", "regen .", "regen ."),
        ("plain", "rain.", "rain."),
    ],
)
def test_phoenixs_last_full_stop_stands_apart(protocol, text, expected):
    translation = SimpleNamespace(text=lambda *_: text)
    assert Model(None, translation, SMOKE.decode, protocol).text(None, None) == expected


def test_punctuation_that_a_tokenizer_rewrites_comes_back():
    texts = ["你好，你去吗？", "好，去。?", "去吗?"]
    tokenizer = new_text_model(SMOKE.translation.network, texts, []).vocab.tokenizer
    tokenizer.backend_tokenizer.normalizer = normalizers.NFKC()
    vocab = _with_punctuation_restored(Vocab(tokenizer, range(len(tokenizer))), texts)
    assert vocab.decode(vocab.encode(texts[0])) == "你好，你去吗?"  # the texts prefer "?"
