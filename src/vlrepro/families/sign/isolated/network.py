"""Convolutions in time over all joints at once, pooled to a few parts of the clip."""

import torch
from torch import Tensor, nn

from vlrepro.families.sign.isolated.settings import NetworkSettings

_MOST_DEVIATIONS = 5


class Classifier(nn.Module):
    def __init__(self, settings: NetworkSettings, inputs: int, classes: int) -> None:
        super().__init__()
        width, kernel, self.positions = settings.width, settings.kernel, settings.positions
        self.standard = nn.BatchNorm1d(inputs, eps=1e-4, affine=False)
        self.blocks = nn.Sequential(
            *(
                nn.Sequential(
                    nn.Conv1d(
                        width if n else inputs, width, kernel, stride, kernel // 2, bias=False
                    ),
                    nn.BatchNorm1d(width),
                    nn.GELU(),
                )
                for n, stride in enumerate(settings.strides)
            )
        )
        self.dropout = nn.Dropout(settings.dropout)
        self.head = nn.Linear(width * self.positions, classes)

    def forward(self, frames: Tensor) -> Tensor:
        """(B, frames, joints, channels) to logits (B, classes)."""
        # An input that hardly varied in training, such as a confidence, may lie far out.
        x = self.standard(frames.flatten(2).mT).clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        x = self.blocks(x)
        count, parts = x.shape[2], self.positions
        spans = ((n * count // parts, -(-(n + 1) * count // parts)) for n in range(parts))
        pooled = torch.cat([x[..., start:end].mean(2) for start, end in spans], 1)
        return self.head(self.dropout(pooled)).float()
