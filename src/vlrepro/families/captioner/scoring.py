"""A trained decoder with its frozen parts, and the log-probabilities that it gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.errors import UserError
from vlrepro.families.captioner.examples import Distinct
from vlrepro.families.captioner.layout import DECODER, IMAGE_ENCODER, TEXT
from vlrepro.families.captioner.network import Decoder, Sizes, build_decoder
from vlrepro.families.captioner.reader import CaptionReader, vocabulary_hash
from vlrepro.families.captioner.settings import DecoderSettings
from vlrepro.families.captioner.task import per_caption
from vlrepro.families.captioner.trees import pack
from vlrepro.families.captioner.writing import BeamSearch, spelt
from vlrepro.nn.resize import to_square
from vlrepro.pretrained.image_encoders import ImageEncoder

_ROW_TOKENS = 128  # attention within a row costs the square of its length
Trees = Sequence[np.ndarray]


def _rows(trees: Trees) -> Iterator[list[np.ndarray]]:
    row: list[np.ndarray] = []
    for tree in trees:
        if row and sum(map(len, row)) + len(tree) > _ROW_TOKENS:
            yield row
            row = []
        row.append(tree)
    if row:
        yield row


@inference()
def log_probs(
    decoder: Decoder, features: Tensor, groups: Sequence[Trees], batch_size: int = 32
) -> list[list[np.ndarray]]:
    """For each image's features and each of its trees, the log-probability of every token."""
    distinct = [Distinct(decoder.settings) for _ in groups]
    numbers = [list(map(unique.add, group)) for unique, group in zip(distinct, groups, strict=True)]
    rows = [(image, row) for image, unique in enumerate(distinct) for row in _rows(unique.trees)]
    device, found = decoder.blank.device, []
    for start in range(0, len(rows), batch_size):
        images, trees = zip(*rows[start : start + batch_size], strict=True)
        text = {name: tensor.to(device) for name, tensor in pack(trees).items()}
        values = decoder(features[list(images)].to(device), text)
        if not values.isfinite().all():
            raise UserError("The model gives a score that is not finite. Train it again.")
        found += per_caption(values, text["lengths"])
    starts = np.cumsum([0, *(len(unique.trees) for unique in distinct)])
    return [[found[start + n] for n in ids] for start, ids in zip(starts, numbers, strict=False)]


@dataclass(frozen=True)
class Captioner:
    decoder: Decoder
    reader: CaptionReader
    encoder: ImageEncoder
    fit: str
    background: tuple[int, ...]

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        config, origin = read_config(folder / DECODER), str(folder / DECODER / "config.json")
        reader = CaptionReader.load(folder / TEXT)
        if vocabulary_hash(folder / TEXT) != config["vocabulary"]:
            raise UserError(
                f"{folder / TEXT} holds other pieces or labels than {folder / DECODER} was "
                "trained with. Copy the model folder again, whole, or run `dvc repro`."
            )
        settings = validate(DecoderSettings, config["settings"], origin)
        decoder = build_decoder(settings, validate(Sizes, config["sizes"], origin))
        load_weights(decoder, folder / DECODER)
        framing = read_config(folder / IMAGE_ENCODER)
        encoder = ImageEncoder.load(folder / IMAGE_ENCODER, device)
        background = tuple(framing["background"])
        return cls(decoder.to(device).eval(), reader, encoder, framing["fit"], background)

    @property
    def writes(self) -> bool:
        return hasattr(self.decoder, "ending")

    def write(self, features: Tensor, search: BeamSearch) -> list[str]:
        return [spelt(self.reader.tokenizer, tokens) for tokens in search(self.decoder, features)]

    def square(self, image: Image.Image) -> np.ndarray:
        """As the training images were prepared."""
        return to_square(image, self.encoder.image_size, self.fit, self.background)
