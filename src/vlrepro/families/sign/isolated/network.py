"""An ensemble of small networks that convolve in time over the geometry of all joints at once."""

from collections.abc import Sequence
from itertools import combinations

import numpy as np
import torch
from torch import Tensor, nn

from vlrepro.engine.extending import customised
from vlrepro.families.sign.isolated.settings import NetworkSettings

_FULLY_PAIRED_JOINTS = 12
_MAX_DEVIATIONS = 5
# In shoulder widths, and those for each frame. A shorter vector has no clear direction.
_SHORT, _SLOW = 0.05, 0.03


class Classifier(nn.Module):
    """Classifies a clip, once in each member of the ensemble.

    To its input it adds the directions and lengths between `pairs` of joints, and of each joint's
    motion. Those differ less between people than places do, and no linear layer can make them.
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
        joints, channels = shape
        self.axes = axes
        self.register_buffer("pairs", torch.tensor(pairs).long().view(-1, 2).T, persistent=False)
        inputs = joints * channels + (len(pairs) + joints) * (axes + 1)
        self.standard = nn.BatchNorm1d(inputs, eps=1e-4, affine=False)
        self.members = nn.ModuleList(
            _member(settings, inputs, classes) for _ in range(settings.members)
        )

    def forward(self, frames: Tensor) -> Tensor:
        """Return each member's logits, (B, members, classes), for (B, frames, joints, channels)."""
        x = frames.permute(0, 3, 2, 1)  # (B, channels, joints, frames)
        points = torch.cat([x[:, :2], x[:, 3 : self.axes + 1]], 1)  # without the confidence
        offsets = points[:, :, self.pairs[0]] - points[:, :, self.pairs[1]]
        (velocities,) = torch.gradient(points, dim=3)
        lengths = offsets.square().sum(1, keepdim=True).sqrt()
        speeds = velocities.square().sum(1, keepdim=True).sqrt()
        directions, headings = offsets / (lengths + _SHORT), velocities / (speeds + _SLOW)
        parts = x, directions, lengths, headings, speeds.sqrt()
        x = self.standard(torch.cat([part.flatten(1, 2) for part in parts], 1))
        # An input that hardly varied in training, such as a confidence, may lie far out.
        x = x.clamp(-_MAX_DEVIATIONS, _MAX_DEVIATIONS)
        return torch.stack([member(x) for member in self.members], 1).float()


def build_classifier(
    settings: NetworkSettings,
    joints: Sequence[int],
    bones: Sequence[tuple[int, int]],
    channels: int,
    axes: int,
    classes: int,
) -> Classifier:
    """Build the network for these `joints` of a skeleton, or what `network.custom` makes of it."""
    pairs = _joint_pairs(joints, bones)
    network = Classifier(settings, (len(joints), channels), axes, pairs, classes)
    return customised(network, settings.custom)


def ensemble_probs(logits: Tensor) -> Tensor:
    """Return the mean of the members' probabilities, (B, classes)."""
    return logits.softmax(2).mean(1)


def _joint_pairs(joints: Sequence[int], bones: Sequence[tuple[int, int]]) -> list[tuple[int, int]]:
    """List the bones, and all pairs of a few joints spread among all, by place in `joints`."""
    places = {joint: place for place, joint in enumerate(joints)}
    pairs = [(places[a], places[b]) for a, b in bones if a in places and b in places]
    spread = np.linspace(0, len(joints) - 1, _FULLY_PAIRED_JOINTS).round().astype(int)
    pairs += combinations(np.unique(spread).tolist(), 2)
    return sorted({(min(pair), max(pair)) for pair in pairs})


def _member(settings: NetworkSettings, inputs: int, classes: int) -> nn.Module:
    width, kernel = settings.width, settings.kernel
    layers: list[nn.Module] = []
    for stride in settings.strides:
        convolution = nn.Conv1d(inputs, width, kernel, stride, padding=kernel // 2, bias=False)
        layers += [convolution, nn.BatchNorm1d(width), nn.GELU()]
        inputs = width
    head = _MeanInTime(), nn.Dropout(settings.dropout), nn.Linear(width, classes)
    return nn.Sequential(*layers, *head)


class _MeanInTime(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        return x.mean(2)
