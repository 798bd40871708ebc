"""A trained reasoner's folder, and its logits."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import torch

from vlrepro.config.params import validate
from vlrepro.engine.precision import inference
from vlrepro.engine.weights import WEIGHTS, load_weights, read_config
from vlrepro.errors import UserError
from vlrepro.families.reasoning.examples import Regions, batch_of
from vlrepro.families.reasoning.layout import IMAGE_ENCODER, NETWORK, TOKENIZER
from vlrepro.families.reasoning.network import Reasoner, Sizes, as_customised
from vlrepro.families.reasoning.prompts import Prompt, Prompter
from vlrepro.families.reasoning.resnet import RegionEncoder
from vlrepro.families.reasoning.settings import NetworkSettings
from vlrepro.families.reasoning.task import logits_of
from vlrepro.io.files import hash_file
from vlrepro.pretrained.tokenization import read_tokenizer


def load_prompter(folder: Path, settings: NetworkSettings) -> Prompter:
    return Prompter(read_tokenizer(folder / TOKENIZER), settings.max_pieces, settings.max_objects)


@dataclass
class Model:
    folder: Path
    device: torch.device
    part: str = NETWORK
    text_limit = "network.max_pieces"  # completes "longer than"

    def __post_init__(self) -> None:
        path = self.folder / self.part
        self.config: dict[str, Any] = read_config(path)
        settings = validate(NetworkSettings, self.config["settings"], str(path / "config.json"))
        self.prompter = load_prompter(self.folder, settings)
        if hash_file(self.folder / TOKENIZER) != self.config["vocabulary"]:
            raise UserError(
                f"{path} was trained with other pieces than {self.folder / TOKENIZER} holds. "
                "Copy the model folder again, whole, or run `dvc repro`."
            )
        tuned = RegionEncoder.load(self.folder / IMAGE_ENCODER) if self.config["tuned"] else None
        self.network = as_customised(Reasoner(settings, Sizes(**self.config["sizes"]), tuned))
        load_weights(self.network, path)
        self.network.to(self.device).eval()

    @property
    def max_objects(self) -> int:
        return self.config["settings"]["max_objects"]

    @cached_property
    def frozen(self) -> RegionEncoder:
        encoder = RegionEncoder.load(self.folder / IMAGE_ENCODER)
        if self.config["frozen encoder"] not in (
            None,
            hash_file(self.folder / IMAGE_ENCODER / WEIGHTS),
        ):
            raise UserError(
                f"{self.folder / self.part} was trained with another {IMAGE_ENCODER}. "
                "Copy the model folder again, whole, or run `dvc repro`."
            )
        return encoder.to(self.device)

    def load_encoders(self) -> None:
        """Now, since a later run may replace the folder."""
        if self.network.image_encoder is None:
            _ = self.frozen

    def from_pixels(self, squares: np.ndarray) -> np.ndarray:
        """What the network takes for regions: these pixels, or else their frozen features."""
        is_tuned = self.network.image_encoder is not None
        return squares if is_tuned else self.frozen.frozen(torch.tensor(squares)).numpy()

    @inference()
    def logits(self, groups: Mapping[str, Sequence[Prompt]], regions: Regions) -> list[np.ndarray]:
        """For each group, (prompts, choices) in float64."""
        packed = batch_of(groups, regions, self.prompter.pack)
        batch = {name: tensor.to(self.device) for name, tensor in packed.items()}
        found = logits_of(self.network, batch, list(groups))
        if not all(logits.isfinite().all() for logits in found):
            raise UserError(f"{self.folder / self.part} gives no finite score. Train it again.")
        return [logits.cpu().numpy().astype(np.float64) for logits in found]


def softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(-1).numpy()
