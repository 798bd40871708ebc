"""A frozen text encoder whose mean token stands for a sentence, as in sentence-transformers."""

from collections.abc import Sequence
from pathlib import Path
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional as F

from vlrepro.data.hub import (
    Pretrained,
    find_pretrained,
    load_frozen,
    load_tokenizer,
    loading,
    save_frozen,
    stored_frozen,
)
from vlrepro.engine.precision import inference
from vlrepro.io.progress import in_batches

_COPY, _MOST_TOKENS, _AT_ONCE = "encoder", 128, 64


class SentenceEncoder:
    def __init__(self, source: Pretrained, key: str, device: torch.device) -> None:
        from transformers import AutoModelForTextEncoding

        self.source, self._tokenizer = source, load_tokenizer(source, key)
        self._model = load_frozen(AutoModelForTextEncoding, source, key).to(device)
        with loading(source, key):
            self.width = self.encode(["a"]).shape[1]

    @classmethod
    def named(cls, reference: str, key: str, device: torch.device) -> Self:
        return cls(find_pretrained(reference, f"params.yaml: {key}"), key, device)

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        return cls(stored_frozen(folder, _COPY)[0], str(folder), device)

    def save(self, folder: Path, copy_weights: bool) -> None:
        parts, config = [self._model, self._tokenizer], {"width": self.width}
        save_frozen(parts, self.source, folder, _COPY, copy_weights, config, "float32")

    def is_cut(self, text: str) -> bool:
        return len(self._tokenizer(text, verbose=False).input_ids) > _MOST_TOKENS

    @inference()
    def encode(self, texts: Sequence[str]) -> Tensor:
        """(N, width) unit vectors, on the CPU."""
        options = {"padding": True, "truncation": True, "max_length": _MOST_TOKENS}
        given = self._tokenizer(list(texts), return_tensors="pt", **options).to(self._model.device)
        tokens = self._model(**given).last_hidden_state
        return F.normalize((tokens * given["attention_mask"][..., None]).sum(1)).cpu()

    def encode_all(self, texts: Sequence[str], title: str) -> Tensor:
        """Each text once, and by length, which saves padding."""
        distinct = sorted(set(texts), key=lambda text: (len(text), text))
        vectors = torch.cat([*map(self.encode, in_batches(distinct, _AT_ONCE, title))])
        rows = {text: row for row, text in enumerate(distinct)}
        return vectors[[rows[text] for text in texts]]
