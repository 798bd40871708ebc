"""A frozen ResNet-18, with whose features a U-Net aligns its own."""

from collections.abc import Iterable
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.families.text_to_image.aids import TEACHER_WIDTH
from vlrepro.nn.resize import IMAGENET

_STRIDE = 16  # of the third stage


class Teacher(nn.Module):
    statistics: Tensor
    mean: Tensor
    deviation: Tensor

    def __init__(self) -> None:
        from torchvision.models import resnet18  # it takes seconds, and is seldom wanted

        super().__init__()
        self.resnet = resnet18()
        self.resnet.fc = nn.Identity()
        self.register_buffer("statistics", 2 * torch.tensor(IMAGENET)[..., None, None])
        self.register_buffer("mean", torch.zeros(TEACHER_WIDTH))
        self.register_buffer("deviation", torch.ones(TEACHER_WIDTH))
        self.to(memory_format=torch.channels_last).eval().requires_grad_(False)

    def fused(self) -> Self:
        """With the batch norms folded into the convolutions, once `resnet` has its weights."""
        from torch.fx.experimental.optimization import fuse

        for name in ("layer1", "layer2", "layer3"):
            setattr(self.resnet, name, fuse(getattr(self.resnet, name)))
        return self.to(memory_format=torch.channels_last).requires_grad_(False)

    def describe(self, images: Tensor, side: int) -> Tensor:
        """The third stage, standardised: (B, side, side, C) for (B, 3, H, W) in [-1, 1]."""
        resnet, (mean, deviation) = self.resnet, self.statistics
        images = F.interpolate(images, _STRIDE * side, mode="bilinear")
        images = ((images + 1 - mean) / deviation).contiguous(memory_format=torch.channels_last)
        features = resnet.maxpool(resnet.bn1(resnet.conv1(images))).relu()
        features = resnet.layer3(resnet.layer2(resnet.layer1(features)))
        return (features.permute(0, 2, 3, 1) - self.mean) / self.deviation

    def calibrate(self, batches: Iterable[Tensor], side: int) -> None:
        """Without this, most of the cosine is the mean that all pictures share."""
        features = torch.cat([self.describe(images, side) for images in batches])
        self.mean, self.deviation = features.mean((0, 1, 2)), features.std((0, 1, 2)) + 1e-3

    def misalignment(self, projected: Tensor, images: Tensor) -> Tensor:
        """(B,): one less the mean cosine between a U-Net's features and those of its `images`."""
        wanted = self.describe(images, projected.shape[1])
        return 1 - F.cosine_similarity(projected.float(), wanted, dim=-1).mean((1, 2))
