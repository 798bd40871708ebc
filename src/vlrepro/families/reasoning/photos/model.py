"""A trained matcher's folder, which answers as the reasoner's does."""

from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.data.image_features import pooled
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.families.reasoning import model, predictor
from vlrepro.families.reasoning.layout import IMAGE_ENCODER
from vlrepro.families.reasoning.photos.network import Matcher, Sizes, as_customised
from vlrepro.families.reasoning.photos.prompts import TEXT_ENCODER, Prompter, Vectors
from vlrepro.families.reasoning.photos.settings import NetworkSettings
from vlrepro.pretrained.image_encoders import ImageEncoder
from vlrepro.pretrained.text_encoders import SentenceEncoder


class PictureEncoder(ImageEncoder):
    def frozen(self, pixels: np.ndarray | Tensor) -> Tensor:
        """In float16 on the CPU, as stored."""
        return pooled(self.encode(pixels)).half().cpu()


class Model(model.Model):
    text_limit = "the text encoder reads"
    network: Any
    prompter: Any

    def __post_init__(self) -> None:
        self.config = read_config(path := self.folder / self.part)
        settings = validate(NetworkSettings, self.config["settings"], str(path / "config.json"))
        self.network = as_customised(Matcher(settings, Sizes(**self.config["sizes"])))
        load_weights(self.network, path)
        self.network.to(self.device).eval()
        self._sentences = SentenceEncoder.load(self.folder / TEXT_ENCODER, self.device)
        self.prompter = Prompter(
            self.folder, self._vectors(), lru_cache(2**17)(self._sentences.is_cut)
        )

    @property
    def max_objects(self) -> int:
        return 0

    def _vectors(self) -> Vectors:
        return lambda texts: self._sentences.encode(texts).half().numpy()

    @cached_property
    def frozen(self) -> Any:
        return PictureEncoder.load(self.folder / IMAGE_ENCODER, self.device)

    def load_encoders(self) -> None:
        _ = self.frozen

    def from_pixels(self, squares: np.ndarray) -> np.ndarray:
        return self.frozen.frozen(squares[:1]).numpy()  # only the whole image is ever asked for


class Predictor(predictor.Predictor):
    _kind = Model
