"""A pipeline's text encoder, which reads a prompt just as diffusers has it do."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from vlrepro.data.hub import load_frozen, load_tokenizer
from vlrepro.data.text_encoder import KEY, TextEncoder
from vlrepro.engine.precision import inference
from vlrepro.families.text_to_image.latent.published import (
    INDEX,
    find_text_encoder,
    read_json,
    weight_files,
)

CLIP = "clip_text_model"


class PipelineTextEncoder(TextEncoder):
    """A T5 for PixArt, or CLIP's for Stable Diffusion, whose U-Net reads the padding too."""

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
        padding = [self.tokenizer.pad_token_id] * self.max_pieces * self.is_padded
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
        """Without the rounding to float16, which guidance would magnify."""
        tokens, mask = (part.to(self.device) for part in self.tokenize([text]))
        return self.model(input_ids=tokens, attention_mask=mask).last_hidden_state.float(), mask
