"""An ensemble of small networks that convolve in time over the geometry of all joints at once."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from vlrepro.families.sign.isolated.settings import NetworkSettings

_MOST_DEVIATIONS = 5
# In shoulder widths, and those for each frame. A shorter vector has no clear direction.
_SHORT, _SLOW = 0.05, 0.03


def _member(settings: NetworkSettings, inputs: int, classes: int) -> nn.Module:
    width, kernel, layers = settings.width, settings.kernel, list[nn.Module]()
    for stride in settings.strides:
        convolution = nn.Conv1d(
            width if layers else inputs, width, kernel, stride, kernel // 2, bias=False
        )
        layers += [convolution, nn.BatchNorm1d(width), nn.GELU()]
    return nn.Sequential(
        *layers, _MeanInTime(), nn.Dropout(settings.dropout), nn.Linear(width, classes)
    )


class _MeanInTime(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(2)


class Classifier(nn.Module):
    """It adds the directions and lengths between `pairs` of joints, and of each joint's motion.

    Those differ less between people than places do, and no linear layer can make them.
    """

    pairs: Tensor

    def __init__(
        self,
        settings: NetworkSettings,
        shape: tuple[int, int],
        axes: int,
        pairs: Sequence[tuple[int, int]],
        classes: int,
    ) -> None:
        super().__init__()
        (joints, channels), self.axes = shape, axes
        self.register_buffer("pairs", torch.tensor(pairs).long().view(-1, 2).T, persistent=False)
        inputs = joints * channels + (len(pairs) + joints) * (axes + 1)
        self.standard = nn.BatchNorm1d(inputs, eps=1e-4, affine=False)
        self.members = nn.ModuleList(
            _member(settings, inputs, classes) for _ in range(settings.members)
        )

    def forward(self, frames: Tensor) -> Tensor:
        """(B, frames, joints, channels) to each member's logits, (B, members, classes)."""
        x = frames.permute(0, 3, 2, 1)  # (B, channels, joints, frames)
        points = torch.cat([x[:, :2], x[:, 3 : self.axes + 1]], 1)  # without the confidence
        offsets, steps = (
            points[:, :, self.pairs[0]] - points[:, :, self.pairs[1]],
            torch.gradient(points, dim=3)[0],
        )
        apart, speed = (v.square().sum(1, keepdim=True).sqrt() for v in (offsets, steps))
        parts = x, offsets / (apart + _SHORT), apart, steps / (speed + _SLOW), speed.sqrt()
        x = self.standard(torch.cat([part.flatten(1, 2) for part in parts], 1))
        # An input that hardly varied in training, such as a confidence, may lie far out.
        x = x.clamp(-_MOST_DEVIATIONS, _MOST_DEVIATIONS)
        return torch.stack([member(x) for member in self.members], 1).float()


def shares_of(logits: Tensor) -> Tensor:
    """(B, classes): the mean of the members' probabilities."""
    return logits.softmax(2).mean(1)
