"""A frozen T5. Captions and prompts are cleaned, tokenised and encoded alike."""

import threading
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence
from copy import copy
from pathlib import Path
from typing import Any, Self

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
from vlrepro.engine.precision import autocast, has_bfloat16, inference
from vlrepro.errors import UserError, say
from vlrepro.nn.linear import speed_up

KEY = "text_encoder.model"
_TOKENIZING = threading.Lock()  # each call sets the tokenizer's padding, in any loading thread


class TextEncoder:
    is_padded = False  # to a length that its model fixes
    copy_name = "t5"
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
        return cls(source, config["max_pieces"], device, config.get("precision", "float32"))

    def save(self, folder: Path, copy_weights: bool) -> None:
        parts, config = [self.tokenizer, self.model], {"max_pieces": self.max_pieces}
        save_frozen(
            parts, self.source, folder, self.copy_name, copy_weights, config, self.precision
        )

    def in_mixed_precision(self) -> Self:
        """The same weights, multiplied in bfloat16 where that is fast. T5 overflows float16."""
        mixed = copy(self)
        mixed._arithmetic = torch.bfloat16 if has_bfloat16(self.device) else torch.float32
        return mixed

    def token_ids(self, texts: Sequence[str]) -> list[list[int]]:
        return self.tokenizer(self._clean(texts), verbose=False).input_ids if texts else []

    def count_losses(self, ids: Sequence[list[int]]) -> Counter[str]:
        """How many captions the encoder does not read in full, by cause."""
        return Counter(
            too_long=sum(len(tokens) > self.max_pieces for tokens in ids),
            unknown_characters=sum(self.unknown_id in tokens for tokens in ids),
        )

    def check_prompts(self, prompts: Iterable[tuple[str, str]]) -> None:
        """`prompts` come with their places. Cutting one short would draw something else."""
        or_train = ", or train with a higher text_encoder.max_pieces" * (not self.is_padded)
        for prompt, place in dict.fromkeys(prompts):
            (tokens,) = self.token_ids([prompt])
            if len(tokens) > self.max_pieces:
                raise UserError(
                    f"{place}: the prompt {prompt[:40] + '...'!r} has {len(tokens)} pieces, and "
                    f"the model reads at most {self.max_pieces}. Shorten it{or_train}."
                )
            if self.count_losses([tokens])["unknown_characters"]:
                say(f"Warning: {place}: the text encoder cannot read all characters of {prompt!r}.")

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
        return [" ".join(unicodedata.normalize("NFC", text).split()) for text in texts]
