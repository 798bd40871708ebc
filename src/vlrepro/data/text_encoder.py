"""A frozen T5. Captions and prompts are cleaned, tokenised and encoded alike."""

import threading
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self
from unicodedata import category

import torch
from torch import Tensor

from vlrepro.data.hub import (
    Precision,
    Pretrained,
    find_pretrained,
    load_frozen,
    load_tokenizer,
    loading,
    save_frozen,
    stored_frozen,
)
from vlrepro.data.rows import MOST_PIECE_CHARACTERS
from vlrepro.engine.precision import autocast, has_bfloat16, inference
from vlrepro.errors import UserError, say, some_of
from vlrepro.io.files import write_text
from vlrepro.io.textfiles import tidy
from vlrepro.nn.linear import speed_up

KEY, LIMIT = "text_encoder.model", "text_encoder.max_pieces"
_TOKENIZING = threading.Lock()  # each call sets the tokenizer's padding, in any loading thread
_UNKNOWN = "unknown-in-captions.txt"


def stored_unknown(folder: Path) -> str | None:
    """Read a stored encoder's `unknown_in_captions`. An earlier version's model does not say."""
    return (folder / _UNKNOWN).read_bytes().decode() if (folder / _UNKNOWN).exists() else None


class TextEncoder:
    is_padded = False  # to a length that its model fixes
    copy_name = "t5"
    # Characters that it has no token for, but that a model met as such in its captions.
    unknown_in_captions: str | None = ""
    find = staticmethod(find_pretrained)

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

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        source, config = stored_frozen(folder, cls.copy_name, cls.find)
        encoder = cls(source, config["max_pieces"], device, config.get("precision", "float32"))
        encoder.unknown_in_captions = stored_unknown(folder)
        return encoder

    def save(self, folder: Path, copy_weights: bool) -> None:
        parts, config = [self.tokenizer, self.model], {"max_pieces": self.max_pieces}
        save_frozen(
            parts, self.source, folder, self.copy_name, copy_weights, config, self.precision
        )
        write_text(folder / _UNKNOWN, self.unknown_in_captions or "")

    def in_mixed_precision(self) -> Self:
        """The same weights, multiplied in bfloat16 where that is fast. T5 overflows float16."""
        mixed = copy(self)
        mixed._arithmetic = torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return mixed

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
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
        """Say why the model would draw something else than `prompt`, if so."""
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
        """Refuse any that it cannot read in full. `prompts` come with their places."""
        for prompt, place in dict.fromkeys(prompts):
            if problem := self._problem(prompt):
                shown = prompt if len(prompt) <= 40 else f"{prompt[:40]}..."
                raise UserError(f"{place}: the prompt {shown!r} {problem}")

    def tokenize(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        """Tokens and their mask, each (B, L)."""
        options = {"padding": True, "truncation": True, "max_length": self.max_pieces}
        with _TOKENIZING:
            tokens = self.tokenizer(self._clean(texts), return_tensors="pt", **options)
        return tokens.input_ids, tokens.attention_mask.bool()

    @inference()
    def embed(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Vectors (B, L, D), rounded to float16 as they are stored."""
        with autocast(self.device, self._arithmetic):
            return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state.half()

    def encode(self, texts: Sequence[str]) -> tuple[Tensor, Tensor]:
        tokens, mask = (part.to(self.device) for part in self.tokenize(texts))
        return self.embed(tokens, mask), mask

    def _clean(self, texts: Sequence[str]) -> list[str]:
        return [tidy(text)[: self.most_characters] for text in texts]
