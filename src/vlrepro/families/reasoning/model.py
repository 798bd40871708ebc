"""A trained reasoner of either variant: the parts of its folder, its logits and its answers."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import torch
from torch import nn

from vlrepro.engine.precision import inference
from vlrepro.engine.weights import read_config
from vlrepro.errors import UserError
from vlrepro.families.reasoning.prepared import Example, Regions
from vlrepro.families.reasoning.prompts import Prompt, Prompter, batch_of
from vlrepro.families.reasoning.task import logits_of
from vlrepro.pipeline.drafts import Assembly

# The parts that a model's folder has in both variants.
NETWORK = "network"
TEXT_ONLY = "text_only"  # the baseline: the same network, trained without images
IMAGE_ENCODER = "image_encoder"


class Model(ABC):
    """The network in one `part` of a model's folder. Each variant's subclass loads it."""

    text_limit: ClassVar[str]  # completes "the text is longer than"
    network: nn.Module
    prompter: Prompter
    max_objects: int  # how many it sees beside the entire image

    def __init__(self, folder: Path, device: torch.device, part: str = NETWORK) -> None:
        self.folder, self.device, self.network_folder = folder, device, folder / part
        self.config: dict[str, Any] = read_config(self.network_folder)

    @abstractmethod
    def frozen_features(self, pixels: np.ndarray) -> np.ndarray:
        """Encode pixels (N, H, W, 3) as `encode` does, even if the network has tuned a copy."""

    @abstractmethod
    def from_pixels(self, pixels: np.ndarray) -> np.ndarray:
        """Return what the network takes for one image's regions, the entire image first."""

    @abstractmethod
    def load_image_encoder(self) -> None:
        """Load what `from_pixels` needs, which is otherwise loaded at its first use."""

    @inference()
    def logits(
        self, groups: Mapping[str, Sequence[Prompt]], regions: Regions | None
    ) -> list[np.ndarray]:
        """Return the logits (prompts, choices) of each group of prompts, in float64."""
        packed = batch_of(groups, self.prompter.pack, regions)
        batch = {name: tensor.to(self.device) for name, tensor in packed.items()}
        found = logits_of(self.network, batch, list(groups))
        if not all(logits.isfinite().all() for logits in found):
            raise UserError(f"{self.network_folder} gives no finite score. Train it again.")
        return [logits.cpu().numpy().astype(np.float64) for logits in found]


def answer(
    model: Model, example: Example, regions: Regions
) -> tuple[np.ndarray, np.ndarray | None]:
    """Return the probabilities of a question's answers, and of its rationales if it has any.

    The rationales are scored given the model's own answer, since a user has no label.
    """

    def probabilities(given_answer: int | None) -> np.ndarray:
        prompt = model.prompter.prompt(example, given_answer)
        (logits,) = model.logits({"only": [prompt]}, regions)
        return softmax(logits[0])

    answers = probabilities(None)
    if not example.question.rationales:
        return answers, None
    return answers, probabilities(int(answers.argmax()))


def softmax(logits: np.ndarray) -> np.ndarray:
    return torch.from_numpy(logits).softmax(-1).numpy()


def assemble(assembly: Assembly) -> dict[str, Any]:
    """Check that checkpoints can serve as a model, and return its config, which is empty."""
    if NETWORK not in assembly.chosen:
        raise UserError(
            f"{assembly.chosen[TEXT_ONLY]} is of the text-only baseline, which answers no rows. "
            f"Name a checkpoint of {NETWORK}."
        )
    return {}
