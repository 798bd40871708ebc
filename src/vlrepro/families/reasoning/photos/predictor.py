"""Loads a trained matcher."""

from collections.abc import Sequence
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np
import torch

from vlrepro.config.params import validate
from vlrepro.engine.device import choose_device
from vlrepro.engine.weights import load_weights
from vlrepro.families.reasoning.model import IMAGE_ENCODER, NETWORK, Model
from vlrepro.families.reasoning.photos.network import Sizes, build_network
from vlrepro.families.reasoning.photos.prompts import (
    TEXT_ENCODER,
    TEXT_LIMIT,
    Prompter,
    StoredVectors,
    pooled_features,
)
from vlrepro.families.reasoning.photos.settings import NetworkSettings
from vlrepro.families.reasoning.predictor import ChoicePredictor
from vlrepro.io.layout import ENCODED
from vlrepro.pretrained.image_encoders import ImageEncoder
from vlrepro.pretrained.text_encoders import SentenceEncoder


class Predictor(ChoicePredictor):
    inner: "MatcherModel"

    def __init__(self, folder: Path) -> None:
        super().__init__(MatcherModel(folder, choose_device()))

    def _parts(self) -> dict[str, object]:
        inner = self.inner
        return {
            NETWORK: inner.network,
            IMAGE_ENCODER: inner.image_encoder,
            TEXT_ENCODER: inner.text_encoder,
        }


class MatcherModel(Model):
    """A trained matcher, with its sentence encoder and its image encoder."""

    text_limit = TEXT_LIMIT
    max_objects = 0

    def __init__(self, folder: Path, device: torch.device, part: str = NETWORK) -> None:
        super().__init__(folder, device, part)
        place = str(self.network_folder / "config.json")
        settings = validate(NetworkSettings, self.config["settings"], place)
        self.network = build_network(settings, Sizes(**self.config["sizes"]))
        load_weights(self.network, self.network_folder)
        self.network.to(device).eval()
        self.text_encoder = SentenceEncoder.load(folder / TEXT_ENCODER, device)
        is_too_long = lru_cache(2**17)(self.text_encoder.is_cut)
        self.prompter = Prompter(folder, self.sentence_vectors, is_too_long)

    def sentence_vectors(self, texts: Sequence[str]) -> np.ndarray:
        """Encode texts to vectors in float16, as they are stored."""
        return self.text_encoder.encode(texts).half().numpy()

    @cached_property
    def image_encoder(self) -> ImageEncoder:
        return ImageEncoder.load(self.folder / IMAGE_ENCODER, self.device)

    def frozen_features(self, pixels: np.ndarray) -> np.ndarray:
        return pooled_features(self.image_encoder, pixels)

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self.frozen_features(pixels[:1])  # a prompt shows only the entire image

    def load_image_encoder(self) -> None:
        _ = self.image_encoder


class StoredVectorsModel(MatcherModel):
    """A matcher for the project's own questions, whose sentences `encode` has already encoded."""

    @cached_property
    def _stored(self) -> StoredVectors:
        return StoredVectors(ENCODED)

    def sentence_vectors(self, texts: Sequence[str]) -> np.ndarray:
        return self._stored(texts)
