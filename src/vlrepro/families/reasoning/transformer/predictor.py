"""Loads a trained transformer."""

from functools import cached_property
from pathlib import Path

import numpy as np
import torch

from vlrepro.config.params import validate
from vlrepro.engine.device import choose_device
from vlrepro.engine.weights import WEIGHTS, load_weights
from vlrepro.errors import MEND_MODEL, UserError
from vlrepro.families.reasoning.model import IMAGE_ENCODER, NETWORK, Model
from vlrepro.families.reasoning.predictor import ChoicePredictor
from vlrepro.families.reasoning.transformer.network import RegionEncoder, Sizes, build_network
from vlrepro.families.reasoning.transformer.prompts import TEXT_LIMIT, TOKENIZER, load_prompter
from vlrepro.families.reasoning.transformer.settings import NetworkSettings
from vlrepro.io.files import hash_file


class Predictor(ChoicePredictor):
    inner: "TransformerModel"

    def __init__(self, folder: Path) -> None:
        super().__init__(TransformerModel(folder, choose_device()))

    def _parts(self) -> dict[str, object]:
        inner = self.inner
        is_frozen = inner.network.image_encoder is None  # a tuned one is a part of the network
        return {NETWORK: inner.network, IMAGE_ENCODER: inner.frozen_encoder if is_frozen else None}


class TransformerModel(Model):
    """A trained transformer, with its tokenizer and its image encoder."""

    text_limit = TEXT_LIMIT

    def __init__(self, folder: Path, device: torch.device, part: str = NETWORK) -> None:
        super().__init__(folder, device, part)
        place = str(self.network_folder / "config.json")
        settings = validate(NetworkSettings, self.config["settings"], place)
        self.max_objects = settings.max_objects
        self.prompter = load_prompter(folder, settings)
        if hash_file(folder / TOKENIZER) != self.config["vocabulary"]:
            raise UserError(
                f"{self.network_folder} was trained with other pieces than {folder / TOKENIZER} "
                f"holds. {MEND_MODEL}"
            )
        tuned = RegionEncoder.load(folder / IMAGE_ENCODER) if self.config["tuned"] else None
        self.network = build_network(settings, Sizes(**self.config["sizes"]), tuned)
        load_weights(self.network, self.network_folder)
        self.network.to(device).eval()

    @cached_property
    def frozen_encoder(self) -> RegionEncoder:
        folder = self.folder / IMAGE_ENCODER
        encoder = RegionEncoder.load(folder)
        if self.config["frozen encoder"] not in (None, hash_file(folder / WEIGHTS)):
            raise UserError(
                f"{self.network_folder} was trained with another {IMAGE_ENCODER}. {MEND_MODEL}"
            )
        return encoder.to(self.device)

    def frozen_features(self, pixels: np.ndarray) -> np.ndarray:
        return self.frozen_encoder.frozen_features(pixels)

    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        return self.frozen_features(pixels) if self.network.image_encoder is None else pixels

    def load_image_encoder(self) -> None:
        if self.network.image_encoder is None:
            _ = self.frozen_encoder
