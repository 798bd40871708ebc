"""Replay (Shin et al. 2017): a network's own samples keep it from forgetting as it is fine-tuned.

Nothing says what it was trained on, so it is asked for words of its text encoder's vocabulary.
"""

import copy
from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.data.encoded import Pairs
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch
from vlrepro.families.text_to_image.cascade.sampling import (
    Conditioning,
    sample,
    sampling_in_training,
)
from vlrepro.families.text_to_image.cascade.settings import UNetSettings
from vlrepro.families.text_to_image.data import TEXT_ENCODER
from vlrepro.io.progress import in_batches
from vlrepro.nn.resize import resize, to_pixels, to_unit
from vlrepro.pretrained.text_encoders import TextEncoder

_WORDS = 12_000
_MAX_TOKENS = 8  # of a prompt


def vocabulary_prompts(vocabulary: Mapping[str, int], count: int) -> list[str]:
    """Make `count` prompts, each of one or two of the vocabulary's commonest words."""
    # SentencePiece numbers the commonest pieces first, and marks those that start a word.
    pieces = (piece for piece in vocabulary if piece.lstrip("▁").isalpha())
    order = sorted(pieces, key=lambda piece: (piece[0] != "▁" or len(piece) < 4, vocabulary[piece]))
    words = list(dict.fromkeys(piece.lstrip("▁").lower() for piece in order))[:_WORDS]
    rng = Randomness.of(range(count), "replay")
    pairs = zip(rng.below("first", len(words)), rng.below("second", len(words)), strict=True)
    lengths = 1 + rng.below("length", 2)
    return [" ".join(words[n] for n in pair[:k]) for pair, k in zip(pairs, lengths, strict=True)]


def _padded(tokens: Tensor, length: int) -> Tensor:
    """Pad (B, L) or (B, L, D) with zeros, to L = `length`."""
    return F.pad(tokens, (0, 0) * (tokens.ndim - 2) + (0, length - tokens.shape[1]))


class Replayed:
    """A dataset that replaces a share of the examples of `pairs` by samples of `model`.

    The samples are made once, from the weights that training starts with.
    """

    def __init__(
        self, pairs: Pairs, unet: UNetSettings, device: torch.device, model: nn.Module
    ) -> None:
        self._pairs = pairs
        self._share = unet.replay.share
        self._side = unet.image_size
        encoder = TextEncoder.load(TEXT_ENCODER, device)
        encoder.max_pieces = length = min(encoder.max_pieces, _MAX_TOKENS)
        prompts = vocabulary_prompts(encoder.tokenizer.get_vocab(), unet.replay.prompts)
        model = copy.deepcopy(model).to(device).eval()
        sampling = sampling_in_training(unet, unet.replay.steps, guidance=1)
        batches = []
        for seeds in in_batches(range(len(prompts)), 64, "Drawing samples to replay"):
            text, mask = encoder.encode([prompts[seed] for seed in seeds])
            images = sample(model, unet, Conditioning(text, mask, seeds), sampling)
            pixels = torch.from_numpy(to_pixels(images))
            batches.append([pixels, _padded(text, length).cpu(), _padded(mask, length).cpu()])
        self._pixels, self._text, self._mask = map(torch.cat, zip(*batches, strict=True))

    def __len__(self) -> int:
        return len(self._pairs)

    def batch(self, rows: np.ndarray, rng: Randomness) -> dict[str, Tensor]:
        batch = self._pairs.batch(rows, rng)
        chosen = rng.below("sample", len(self._pixels))
        is_replayed = rng.uniform("replay") < self._share
        pixels = torch.from_numpy(to_pixels(resize(to_unit(batch["pixels"]), self._side)))
        return batch | {
            "pixels": self._pixels[chosen].where(is_replayed[:, None, None, None], pixels),
            "is_replayed": is_replayed,
            "replayed_text": self._text[chosen],
            "replayed_mask": self._mask[chosen],
        }

    def to_device(self, batch: Batch, device: torch.device) -> Batch:
        """Move a batch, and only then swap its captions, since they may be encoded on the way."""
        moved = self._pairs.to_device(batch, device)
        length = max(moved["mask"].shape[1], self._mask.shape[1])
        text, mask, replayed_text, replayed_mask = (
            _padded(moved[name], length)
            for name in ("text", "mask", "replayed_text", "replayed_mask")
        )
        return {
            "pixels": moved["pixels"],
            "text": replayed_text.where(moved["is_replayed"][:, None, None], text),
            "mask": replayed_mask.where(moved["is_replayed"][:, None], mask),
        }
