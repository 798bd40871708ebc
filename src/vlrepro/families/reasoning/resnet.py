"""The ResNet that describes a region."""

from functools import partial
from pathlib import Path
from typing import Self

import torch
from torch import Tensor, nn

from vlrepro.engine.precision import inference
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.nn.resize import IMAGENET


class RegionEncoder(nn.Module):
    """No region affects another: pretrained batch statistics stay fixed, and a new net has none."""

    statistics: Tensor

    def __init__(self, architecture: str, is_pretrained: bool) -> None:
        from torchvision import models  # it takes seconds, and stored features never need it

        super().__init__()
        norm = nn.BatchNorm2d if is_pretrained else partial(nn.GroupNorm, 32)
        self.resnet = models.get_model(architecture, norm_layer=norm)
        self.width: int = self.resnet.fc.in_features
        self.resnet.fc = nn.Identity()
        self.register_buffer("statistics", torch.tensor(IMAGENET), persistent=False)
        self.to(memory_format=torch.channels_last).eval()

    @classmethod
    def load(cls, folder: Path) -> Self:
        config = read_config(folder)
        encoder = cls(config["architecture"], config["weights"] is not None)
        load_weights(encoder, folder)
        return encoder

    def train(self, mode: bool = True) -> Self:
        return super().train(False)

    def forward(self, pixels: Tensor) -> Tensor:
        """(N, H, W, 3) uint8 to (N, width)."""
        mean, deviation = self.statistics
        return self.resnet(((pixels / 255 - mean) / deviation).movedim(-1, 1))

    @inference()
    def frozen(self, pixels: Tensor) -> Tensor:
        """In float16 on the CPU, as stored."""
        return self(pixels.to(self.statistics.device)).half().cpu()
