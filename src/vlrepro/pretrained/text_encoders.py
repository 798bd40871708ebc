"""Frozen text encoders.

`TextEncoder` gives a vector for each token, on which a diffusion model is conditioned. It cleans,
tokenises and encodes captions and prompts alike. `SentenceEncoder` gives one vector for each text.
"""

import json
import threading
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, Self
from unicodedata import category

import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.engine.precision import autocast, has_bfloat16, inference
from vlrepro.engine.weights import read_weights
from vlrepro.errors import UserError, say, some_of
from vlrepro.io.files import write_text
from vlrepro.io.progress import in_batches
from vlrepro.io.textfiles import tidy
from vlrepro.nn.layers import speed_up
from vlrepro.pretrained.frozen import (
    FrozenModel,
    Precision,
    load_frozen,
    load_tokenizer,
    loading,
    stored_frozen,
)
from vlrepro.pretrained.hub import Pretrained, find_pretrained
from vlrepro.pretrained.pipelines import (
    CLIP,
    INDEX,
    find_text_encoder,
    read_json,
    weight_files,
)
from vlrepro.pretrained.t5 import T5Encoder
from vlrepro.pretrained.tokenization import MOST_PIECE_CHARACTERS, read_tokenizer

KEY, LIMIT = "text_encoder.model", "text_encoder.max_pieces"
_TOKENIZING = threading.Lock()  # each call sets the tokenizer's padding, in any loading thread
_UNKNOWN = "unknown-in-captions.txt"
_MOST_SENTENCE_TOKENS, _SENTENCE_BATCH = 128, 64


def _stored_unknown(folder: Path) -> str | None:
    """Read a stored encoder's `unknown_in_captions`. An earlier version's model does not say."""
    return (folder / _UNKNOWN).read_bytes().decode() if (folder / _UNKNOWN).exists() else None


class TextEncoder(FrozenModel):
    """A T5's encoder, which reads at most `max_pieces` tokens of a text."""

    is_padded = False  # to a length that its model fixes
    copy_name = "t5"
    # Characters that it has no token for, but that a model met as such in its captions.
    unknown_in_captions: str | None = ""

    def __init__(
        self,
        source: Pretrained,
        max_pieces: int,
        device: torch.device,
        precision: Precision = "float32",
    ) -> None:
        self.source, self.max_pieces, self.device = source, max_pieces, device
        self.precision, self._arithmetic = precision, torch.float32
        self.tokenizer, model = self._read()
        self.model, self.unknown_id = model.to(device), self.tokenizer.unk_token_id
        speed_up(self.model)

    def _read(self) -> tuple[Any, Any]:
        with loading(self.source, KEY):
            # It takes seconds, and a stage that reads stored vectors never needs it.
            from transformers import AutoConfig, AutoModelForTextEncoding

            config = AutoConfig.from_pretrained(self.source.folder, trust_remote_code=False)
            if "t5" not in config.model_type:
                raise ValueError(f"it is a {config.model_type} model, not a T5")
        tokenizer = load_tokenizer(self.source, KEY)
        return tokenizer, load_frozen(AutoModelForTextEncoding, self.source, KEY, self.precision)

    def _parts(self) -> list[Any]:
        return [self.tokenizer, self.model]

    def _config(self) -> dict[str, Any]:
        return {"max_pieces": self.max_pieces}

    @classmethod
    def _restore(
        cls, source: Pretrained, config: Mapping[str, Any], folder: Path, device: torch.device
    ) -> Self:
        encoder = cls(source, config["max_pieces"], device, config["precision"])
        encoder.unknown_in_captions = _stored_unknown(folder)
        return encoder

    def save(self, folder: Path, copy_weights: bool, **about: Any) -> None:
        super().save(folder, copy_weights, **about)
        write_text(folder / _UNKNOWN, self.unknown_in_captions or "")

    def in_mixed_precision(self) -> Self:
        """Return a view that multiplies in bfloat16 where that is fast. T5 overflows float16."""
        mixed = copy(self)
        mixed._arithmetic = torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return mixed

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        """Return each text's tokens, also those beyond `max_pieces`."""
        return self.tokenizer(self._clean(texts), verbose=False).input_ids if texts else []

    @property
    def most_characters(self) -> int:
        return MOST_PIECE_CHARACTERS * self.max_pieces

    def has_unknown(self, tokens: Sequence[int]) -> bool:
        return self.unknown_id in tokens

    def unknown_characters(self, characters: Iterable[str]) -> list[str]:
        """Find the letters, digits and emoji that it has no token for."""
        distinct = sorted(c for c in set(characters) if c.isalnum() or category(c) == "So")
        pairs = zip(distinct, self.token_ids(distinct), strict=True)
        return [character for character, tokens in pairs if self.has_unknown(tokens)]

    def _problem(self, prompt: str) -> str | None:
        """Say why the model would sample something other than `prompt`, if so."""
        advice = "Shorten it." if self.is_padded else f"Shorten it, or train with a higher {LIMIT}."
        limit = f"and the model reads at most {self.max_pieces} pieces. {advice}"
        if len(prompt) > self.most_characters:
            return f"has {len(prompt):,} characters, {limit}"
        (tokens,) = self.token_ids([prompt])
        if len(tokens) > self.max_pieces:
            return f"has {len(tokens)} pieces, {limit}"
        new = set(tidy(prompt)) - set(self.unknown_in_captions or "")
        if self.has_unknown(tokens) and (unknown := self.unknown_characters(new)):
            if self.unknown_in_captions is None:  # its captions may well have had them
                say(f"Warning: the text encoder cannot read {some_of(unknown)} in {prompt[:40]!r}.")
                return None
            return (
                f"has {some_of(unknown)}, which the text encoder cannot read. Write it with other "
                f"characters, or train with a multilingual {KEY}, such as google/mt5-small."
            )
        return None

    def reads(self, prompt: str) -> bool:
        return self._problem(prompt) is None

    def check_prompts(self, prompts: Iterable[tuple[str, str]]) -> None:
        """Refuse any prompt that it cannot read in full. Each comes with its place."""
        for prompt, place in dict.fromkeys(prompts):
            if problem := self._problem(prompt):
                shown = prompt if len(prompt) <= 40 else f"{prompt[:40]}..."
                raise UserError(f"{place}: the prompt {shown!r} {problem}")

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the padded tokens and their mask, each (B, L)."""
        options = {"padding": True, "truncation": True, "max_length": self.max_pieces}
        with _TOKENIZING:
            tokens = self.tokenizer(self._clean(texts), return_tensors="pt", **options)
        return tokens.input_ids, tokens.attention_mask.bool()

    @inference()
    def embed(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Return the tokens' vectors (B, L, D), rounded to float16 as they are stored."""
        with autocast(self.device, self._arithmetic):
            return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state.half()

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Return the vectors (B, L, D) in float16, and their mask (B, L)."""
        tokens, mask = (part.to(self.device) for part in self.tokenize(texts))
        return self.embed(tokens, mask), mask

    def _clean(self, texts: Sequence[str]) -> list[str]:
        return [tidy(text)[: self.most_characters] for text in texts]


class PipelineTextEncoder(TextEncoder):
    """A diffusers pipeline's text encoder, which reads a prompt just as that pipeline does.

    It is a T5 for PixArt, or CLIP's for Stable Diffusion, whose U-Net reads the padding too.
    """

    copy_name = "encoder"
    find = staticmethod(find_text_encoder)

    def _read(self) -> tuple[Any, Any]:
        from transformers import AutoModelForTextEncoding, CLIPTextModel

        folder = self.source.folder
        self.is_padded = read_json(folder / "config.json").get("model_type") == CLIP
        tables = folder.with_name("tokenizer") if folder.with_name(INDEX).is_file() else folder
        kind = CLIPTextModel if self.is_padded else AutoModelForTextEncoding
        options = {"variant": weight_files(folder)[0], "trust_remote_code": False}
        tokenizer = load_tokenizer(replace(self.source, folder=tables), KEY)
        return tokenizer, load_frozen(kind, self.source, KEY, self.precision, **options)

    def _clean(self, texts: Sequence[str]) -> list[str]:
        return [text.lower() for text in super()._clean(texts)]

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        if not self.is_padded:
            return super().token_ids(texts)
        padding = [self.tokenizer.pad_token_id] * self.max_pieces
        return [ids + padding[len(ids) :] for ids in super().token_ids(texts)]

    def has_unknown(self, tokens: Sequence[int]) -> bool:
        # CLIP reads bytes, and its unknown token is the one that ends every text.
        return not self.is_padded and super().has_unknown(tokens)

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        tokens, mask = super().tokenize(texts)
        if not self.is_padded:
            return tokens, mask
        padded = torch.full((len(tokens), self.max_pieces), self.tokenizer.pad_token_id)
        padded[:, : tokens.shape[1]] = tokens
        return padded, torch.ones_like(padded, dtype=torch.bool)

    @inference()
    def encode_exactly(self, text: str) -> tuple[Tensor, Tensor]:
        """Encode one text without the rounding to float16, which guidance would magnify."""
        tokens, mask = (part.to(self.device) for part in self.tokenize([text]))
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state.float(), mask


class _PromptEncoder(TextEncoder):
    """Runs a stored copy of a T5 without transformers, on one prompt at a time."""

    def __init__(
        self, copy: Path, config: dict[str, Any], max_pieces: int, device: torch.device
    ) -> None:
        self.max_pieces, self.device = max_pieces, device
        self._tokenizer = read_tokenizer(copy / "tokenizer.json")
        self._tokenizer.no_padding()
        self._tokenizer.no_truncation()
        self.unknown_id = self._tokenizer.token_to_id("<unk>")
        self._t5 = T5Encoder(config, {n: w.to(device) for n, w in read_weights(copy).items()})

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return [self._tokenizer.encode(text).ids for text in self._clean(texts)]

    @inference()
    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        (tokens,) = torch.tensor(self.token_ids(texts), device=self.device)
        return self._t5(tokens).half()[None], torch.ones_like(tokens, dtype=torch.bool)[None]


def load_prompt_encoder(folder: Path, device: torch.device) -> TextEncoder:
    """Load a stored T5 for prompts, if possible without the slow import of transformers.

    That works for a float32 copy in one file. transformers opens any other, or names its fault.
    """
    source, stored = stored_frozen(folder, TextEncoder.copy_name)
    with suppress(OSError, ValueError, KeyError, UserError):
        config = json.loads((source.folder / "config.json").read_bytes())
        if stored["copied"] and (config["model_type"], config["dtype"]) == ("t5", "float32"):
            encoder = _PromptEncoder(source.folder, config, stored["max_pieces"], device)
            encoder.unknown_in_captions = _stored_unknown(folder)
            encoder.encode([""])
            return encoder
    return TextEncoder.load(folder, device)


class SentenceEncoder(FrozenModel):
    """An encoder whose mean token stands for a sentence, as in sentence-transformers."""

    copy_name = "encoder"

    def __init__(self, source: Pretrained, key: str, device: torch.device) -> None:
        from transformers import AutoModelForTextEncoding

        self.source, self._tokenizer = source, load_tokenizer(source, key)
        self._model = load_frozen(AutoModelForTextEncoding, source, key).to(device)
        with loading(source, key):
            self.width = self.encode(["a"]).shape[1]

    @classmethod
    def named(cls, reference: str, key: str, device: torch.device) -> Self:
        """Load the encoder that the param `key` names."""
        return cls(find_pretrained(reference, f"params.yaml: {key}"), key, device)

    def _parts(self) -> list[Any]:
        return [self._model, self._tokenizer]

    def _config(self) -> dict[str, Any]:
        return {"width": self.width}

    @classmethod
    def _restore(
        cls, source: Pretrained, config: Mapping[str, Any], folder: Path, device: torch.device
    ) -> Self:
        return cls(source, str(folder), device)

    def is_cut(self, text: str) -> bool:
        return len(self._tokenizer(text, verbose=False).input_ids) > _MOST_SENTENCE_TOKENS

    @inference()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """Return unit vectors (N, width), on the CPU."""
        options = {"padding": True, "truncation": True, "max_length": _MOST_SENTENCE_TOKENS}
        given = self._tokenizer(list(texts), return_tensors="pt", **options).to(self._model.device)
        tokens = self._model(**given).last_hidden_state
        return F.normalize((tokens * given["attention_mask"][..., None]).sum(1)).cpu()

    def encode_all(self, texts: Sequence[str], title: str) -> Tensor:
        """Encode many texts: each distinct one once, and by length, which saves padding."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        vectors = torch.cat([*map(self.encode, in_batches(distinct, _SENTENCE_BATCH, title))])
        rows = {text: row for row, text in enumerate(distinct)}
        return vectors[[rows[text] for text in texts]]
