"""The text side: an encoder-decoder from transformers, cut down to the tokens in use."""

import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Any

import torch
from tokenizers import decoders, pre_tokenizers
from torch import Tensor

from vlrepro.data.settings import enough_share
from vlrepro.engine.distributed import announce
from vlrepro.errors import UserError, suggest
from vlrepro.families.sign.pruning import find_rows, take_rows
from vlrepro.families.sign.settings import TranslatorSettings
from vlrepro.io.files import hash_value
from vlrepro.metrics.sentences import Level
from vlrepro.pretrained.frozen import load_frozen, load_tokenizer
from vlrepro.pretrained.hub import Pretrained, find_pretrained
from vlrepro.pretrained.tokenization import train_bpe

_KEY = "params.yaml: translation.network.model"
_UNTIED = "has_own_head"
_TOKEN_KEYS = ("pad_token_id", "bos_token_id", "eos_token_id", "decoder_start_token_id")


@dataclass(frozen=True)
class Vocab:
    """A tokenizer, and those of its numbers that the network has a class for."""

    tokenizer: Any
    kept: Sequence[int]
    restored: Mapping[str, str] = field(default_factory=dict)  # see `_with_signs_restored`

    @cached_property
    def classes(self) -> dict[int, int]:
        return {number: index for index, number in enumerate(self.kept)}

    @property
    def digest(self) -> str:
        return hash_value(self.tokenizer.convert_ids_to_tokens(list(self.kept)))

    def encode(self, text: str) -> list[int]:
        """With its end. A token that no training text has is left out."""
        numbers = [*_split(self.tokenizer, text), self.tokenizer.eos_token_id]
        return [self.classes[number] for number in numbers if number in self.classes]

    def can_spell(self, text: str, level: Level) -> bool:
        """Whether `text` comes back from its tokens. Scores by character ignore its spaces."""
        spelt = self.decode(self.encode(text))
        if level == "char":
            return spelt.replace(" ", "") == text.replace(" ", "")
        return spelt == text

    def decode(self, classes: Iterable[int]) -> str:
        numbers = [self.kept[index] for index in classes]
        options = {"skip_special_tokens": True, "clean_up_tokenization_spaces": False}
        text = self.tokenizer.decode(numbers, **options)
        for plain, sign in self.restored.items():
            text = text.replace(plain, sign)
        return " ".join(text.split())


@dataclass(frozen=True)
class Language:
    vocab: Vocab
    model: Any
    gloss_vectors: Tensor | None  # (glosses, width), from a pretrained model's embedding
    label: str | None


def require_few_cut(
    cut: Sequence[str], total: int, most_share: float, problem: str, fix: str
) -> None:
    """Stops the run if too many of the `total` training texts have the `problem`, or says so."""
    if not cut:
        return
    found = f"{len(cut)} of the {total} training texts {problem}, such as {cut[0][:200]!r}."
    if len(cut) / total > most_share:
        raise UserError(
            f"{found} data.max_cut_share allows {most_share:g} of them. {fix}, or set that share "
            f"to {enough_share(len(cut), total)}."
        )
    announce(found)


def _split(tokenizer: Any, text: str) -> list[int]:
    options = {"add_special_tokens": False, "split_special_tokens": True, "verbose": False}
    return tokenizer(text, **options)["input_ids"]


def save_tokenizer(tokenizer: Any, folder: Path) -> None:
    tokenizer.init_kwargs.pop("name_or_path", None)
    tokenizer.save_pretrained(folder)


def build_model(config: dict[str, Any]) -> Any:
    """With random weights."""
    from transformers import AutoConfig, AutoModelForSeq2SeqLM

    settings = AutoConfig.for_model(**{k: v for k, v in config.items() if k != _UNTIED})
    model = AutoModelForSeq2SeqLM.from_config(settings, dtype=torch.float32)
    if config.get(_UNTIED):  # transformers ties T5's to the embedding, whatever the config says
        head = model.get_output_embeddings()
        head.weight = torch.nn.Parameter(head.weight.detach().clone())
    return model


def described(model: Any) -> dict[str, Any]:
    """What `build_model` needs, without paths and versions."""
    config = model.config.to_diff_dict()
    config[_UNTIED] = (
        model.get_output_embeddings().weight is not model.get_input_embeddings().weight
    )
    return {k: v for k, v in config.items() if k not in ("transformers_version", "dtype")}


def _new_language(settings: TranslatorSettings, texts: Sequence[str]) -> Language:
    from transformers import PreTrainedTokenizerFast

    learned = train_bpe((text.split() for text in texts), settings.vocabulary)
    steps = [pre_tokenizers.WhitespaceSplit(), learned.pre_tokenizer]
    learned.pre_tokenizer, learned.decoder = pre_tokenizers.Sequence(steps), decoders.ByteLevel()
    # With a space, which no learned token has, so that no text of a user's is taken for them.
    marks = {f"{name}_token": f"<{name} token>" for name in ("pad", "bos", "eos")}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=learned, **marks)
    ids = {key: getattr(tokenizer, key) for key in _TOKEN_KEYS[:3]}
    vocab = _used(tokenizer, texts, ids.values())
    sizes = {"layers": settings.layers, "attention_heads": settings.heads}
    sizes["ffn_dim"] = 4 * settings.width
    config = {
        "model_type": "mbart",
        "vocab_size": len(vocab.kept),
        "d_model": settings.width,
        **{f"{side}_{key}": n for side in ("encoder", "decoder") for key, n in sizes.items()},
        **{key: vocab.classes[number] for key, number in ids.items()},
        "decoder_start_token_id": vocab.classes[tokenizer.bos_token_id],
        "dropout": settings.dropout,
        "attention_dropout": settings.attention_dropout,
        "init_std": 0.05,
    }
    return Language(vocab, build_model(config), None, None)


def _used(tokenizer: Any, texts: Iterable[str], marks: Iterable[int]) -> Vocab:
    return Vocab(tokenizer, sorted({*marks, *(n for t in texts for n in _split(tokenizer, t))}))


def _with_signs_restored(vocab: Vocab, texts: Sequence[str]) -> Vocab:
    """SentencePiece makes "，" into ",". Where the texts prefer the first, output gets it back."""
    whole, restored = "\n".join(texts), {}
    for sign, count in sorted(Counter(whole).items()):
        plain = unicodedata.normalize("NFKC", sign)
        is_rewritten = plain != sign and _split(vocab.tokenizer, sign) == _split(
            vocab.tokenizer, plain
        )
        if is_rewritten and unicodedata.category(sign)[0] == "P" and count > whole.count(plain):
            restored[plain] = sign
    return replace(vocab, restored=restored)


def _marks(settings: TranslatorSettings, config: Any, tokenizer: Any) -> dict[str, int]:
    marks = {key: getattr(config, key, None) for key in _TOKEN_KEYS}
    if tokenizer.eos_token is None:  # as BERT's, which Chinese BART uses
        if not isinstance(config.eos_token_id, int):
            raise UserError(
                f"{_KEY} is {settings.model}, which has no token to end its output with. "
                "Give its config.json an eos_token_id."
            )
        tokenizer.eos_token = tokenizer.convert_ids_to_tokens(config.eos_token_id)
    marks["eos_token_id"] = tokenizer.eos_token_id
    if settings.language:
        if settings.language not in (special := tokenizer.all_special_tokens):
            raise UserError(
                f"params.yaml: translation.network.language is {settings.language}, which "
                f"{settings.model} does not know. {suggest(settings.language, special)}"
            )
        marks["decoder_start_token_id"] = tokenizer.convert_tokens_to_ids(settings.language)
    if marks["decoder_start_token_id"] is None:
        raise UserError(
            f"{_KEY} is {settings.model}, which has no token to start its output with. "
            "Name one in translation.network.language, such as de_DE."
        )
    return {key: number for key, number in marks.items() if number is not None}


def _cut_down(whole: Any, config: dict[str, Any], rows: Sequence[int | None]) -> Any:
    """A model with these rows of all weights that have one for each token."""
    known = whole.config.to_dict()
    keys = [key for key in ("vocab_size", "decoder_vocab_size") if key in known]
    model, weights = build_model(config | dict.fromkeys(keys, len(rows))), whole.state_dict()
    with torch.device("meta"):  # `model` would not show those axes where only the order changes
        wider = build_model(config | dict.fromkeys(keys, len(rows) + 1)).state_dict()
    for name, tensor in model.state_dict().items():
        for axis in range(tensor.ndim):
            if tensor.shape[axis] != wider[name].shape[axis]:
                weights[name] = take_rows(weights[name], rows, axis)
    model.load_state_dict(weights)
    return model


def _pretrained_language(
    settings: TranslatorSettings, source: Pretrained, texts: Sequence[str], glosses: Sequence[str]
) -> Language:
    from transformers import AutoModelForSeq2SeqLM

    whole = load_frozen(AutoModelForSeq2SeqLM, source, _KEY)
    tokenizer, table = load_tokenizer(source, _KEY), whole.get_input_embeddings().weight
    marks = _marks(settings, whole.config, tokenizer)
    vocab = _with_signs_restored(_used(tokenizer, texts, marks.values()), texts)
    spelt = [_split(tokenizer, gloss.lower()) or [tokenizer.eos_token_id] for gloss in glosses]
    used = {*vocab.kept, *(chain(*spelt) if settings.mapper == "embedding" else ())}
    size = min(len(table), len(whole.get_output_embeddings().weight))
    rows = find_rows(source.folder, tokenizer, size, used, marks.values(), _KEY)
    config, known = described(whole), whole.config.to_dict()
    changes = {  # under the names that the architectures use
        **dict.fromkeys(["dropout", "dropout_rate"], settings.dropout),
        "attention_dropout": settings.attention_dropout,
    }
    config |= {key: value for key, value in changes.items() if key in known}
    config |= {key: vocab.classes[number] for key, number in marks.items()}
    model = _cut_down(whole, config, [rows.get(number) for number in vocab.kept])
    vectors = [take_rows(table, [rows.get(n) for n in numbers]).mean(0) for numbers in spelt]
    return Language(vocab, model, torch.stack(vectors), source.label)


def new_language(
    settings: TranslatorSettings, texts: Sequence[str], glosses: Sequence[str]
) -> Language:
    if settings.model is None:
        return _new_language(settings, texts)
    return _pretrained_language(settings, find_pretrained(settings.model, _KEY), texts, glosses)
