"""A trained decoder with its frozen parts, and the log-probabilities that it gives."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.data.user_images import UserImage, open_user_image
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.errors import MEND_MODEL, UserError
from vlrepro.families.captioner.beam_search import BeamSearch, detokenise
from vlrepro.families.captioner.network import Decoder, Sizes, build_decoder
from vlrepro.families.captioner.parser import checked_caption
from vlrepro.families.captioner.reader import LIMIT, CaptionReader, Reading, vocabulary_hash
from vlrepro.families.captioner.settings import DecoderSettings
from vlrepro.families.captioner.task import per_caption
from vlrepro.families.captioner.trees import DistinctTrees, pack
from vlrepro.nn.resize import to_square
from vlrepro.pretrained.image_encoders import ImageEncoder

DECODER, IMAGE_ENCODER, TEXT = "decoder", "image_encoder", "text"  # a model folder's parts
_ROW_TOKENS = 128  # attention within a row costs the square of its length


@dataclass(frozen=True)
class Captioner:
    """Scores captions of an image and, if its decoder has learned where they end, writes them."""

    decoder: Decoder
    reader: CaptionReader
    encoder: ImageEncoder
    fit: str  # with `background`, how the training images were framed
    background: tuple[int, ...]

    @classmethod
    def load(cls, folder: Path, device: torch.device) -> Self:
        config, origin = read_config(folder / DECODER), str(folder / DECODER / "config.json")
        reader = CaptionReader.load(folder / TEXT)
        if vocabulary_hash(folder / TEXT) != config["vocabulary"]:
            raise UserError(
                f"{folder / TEXT} holds other pieces or labels than {folder / DECODER} was "
                f"trained with. {MEND_MODEL}"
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

    def require_writer(self) -> None:
        """Refuse a model that cannot write captions."""
        if not self.writes:
            raise UserError(
                "This captioner only scores captions. To write them, train one with decoder.order "
                "sequential and decoder.learns_ends true, as the preset flickr8k-writer does."
            )

    def encode_image(self, image: UserImage, place: str) -> tuple[np.ndarray, Tensor]:
        """Frame a user's image as in training. Return its pixels and its features (1, 2, P, D)."""
        side = self.encoder.image_size
        opened = open_user_image(image, self.background, side, place)
        pixels = to_square(opened, side, self.fit, self.background)
        return pixels, self.encoder.encode(pixels[None])

    def read_captions(self, texts: Sequence[Any], place: str) -> list[Reading]:
        """Read a user's captions, and refuse any that is no text or is too long for the model."""
        numbered = enumerate(texts, start=1)
        captions = [checked_caption(text, f"caption {number}", place) for number, text in numbered]
        readings = self.reader.read(captions, [place] * len(captions))
        for number, reading in enumerate(readings, start=1):
            if reading.is_cut:
                raise UserError(
                    f"{place}: caption {number} has {sum(reading.token_counts)} pieces or more, "
                    f"and the model reads at most {self.reader.max_pieces}. Shorten it, or train "
                    f"with a higher {LIMIT}."
                )
        return readings

    def score(self, features: Tensor, readings: Sequence[Reading]) -> list[np.ndarray]:
        """Return the log-probability of each token of each caption, given one image's features."""
        return log_probs(self.decoder, features, [[reading.tree for reading in readings]])[0]

    def write(self, features: Tensor, search: BeamSearch) -> list[str]:
        """Write a caption for each image's features."""
        found = search(self.decoder, features)
        return [detokenise(self.reader.tokenizer, tokens) for tokens in found]


@inference()
def log_probs(
    decoder: Decoder, features: Tensor, groups: Sequence[Sequence[np.ndarray]], batch_size: int = 32
) -> list[list[np.ndarray]]:
    """Return the log-probability of every token, for each image and each tree of its group."""
    rows: list[tuple[int, list[np.ndarray]]] = []  # each an image with some of its trees
    numbers, offset = [], 0  # of each group's trees, among the distinct trees of all rows
    for image, group in enumerate(groups):
        distinct = DistinctTrees(decoder.settings)
        numbers.append([offset + distinct.add(tree) for tree in group])
        offset += len(distinct.trees)
        rows += [(image, row) for row in _short_rows(distinct.trees)]

    device, found = decoder.blank.device, []
    for start in range(0, len(rows), batch_size):
        images, trees = zip(*rows[start : start + batch_size], strict=True)
        text = {name: tensor.to(device) for name, tensor in pack(trees).items()}
        values = decoder(features[list(images)].to(device), text)
        if not values.isfinite().all():
            raise UserError("The model gives a score that is not finite. Train it again.")
        found += per_caption(values, text["lengths"])
    return [[found[number] for number in of_group] for of_group in numbers]


def _short_rows(trees: Sequence[np.ndarray]) -> Iterator[list[np.ndarray]]:
    """Divide trees, in their order, into rows of about `_ROW_TOKENS` tokens at most."""
    row: list[np.ndarray] = []
    for tree in trees:
        if row and sum(map(len, row)) + len(tree) > _ROW_TOKENS:
            yield row
            row = []
        row.append(tree)
    if row:
        yield row


def per_word(reading: Reading, per_token: np.ndarray) -> np.ndarray:
    """Sum a caption's log-probabilities over each word's tokens, for the words not cut off."""
    starts = np.cumsum([0, *reading.token_counts[:-1]])
    return np.add.reduceat(per_token, starts[starts < len(per_token)])
