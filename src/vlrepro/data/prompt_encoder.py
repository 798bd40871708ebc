"""Opens a model's own copy of a usual T5 without transformers, for prompts one at a time."""

import json
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from vlrepro.data.hub import stored_frozen
from vlrepro.data.text_encoder import TextEncoder, stored_unknown
from vlrepro.data.tokenization import read_tokenizer
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import read_weights
from vlrepro.errors import UserError
from vlrepro.nn.t5 import T5Encoder


class _PromptEncoder(TextEncoder):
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
    """Any other kind, such as one in shards, is left to transformers, as is naming a fault."""
    source, stored = stored_frozen(folder, TextEncoder.copy_name)
    with suppress(OSError, ValueError, KeyError, UserError):
        config = json.loads((source.folder / "config.json").read_bytes())
        if stored["copied"] and (config["model_type"], config["dtype"]) == ("t5", "float32"):
            encoder = _PromptEncoder(source.folder, config, stored["max_pieces"], device)
            encoder.unknown_in_captions = stored_unknown(folder)
            encoder.encode([""])
            return encoder
    return TextEncoder.load(folder, device)
