"""Layers for clips that lie end to end: (joints, frames of all clips, channels), and lengths.

Nothing is padded, so no padding reaches attention, batch statistics or a loss, or costs time.
"""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

Lengths = Sequence[int]
_FRAMES_ROUNDED_TO = 64  # oneDNN builds a kernel for every new shape


def strided(lengths: Lengths, stride: int) -> list[int]:
    return [-(-length // stride) for length in lengths]


def every(x: Tensor, lengths: Lengths, stride: int) -> Tensor:
    """Every `stride`th frame, counted from each clip's first."""
    return x if stride == 1 else torch.cat([clip[:, ::stride] for clip in x.split(lengths, 1)], 1)


def sinusoids(count: int, width: int, device: torch.device) -> Tensor:
    """(count, width), with sine and cosine interleaved."""
    rates = 10000 ** (-torch.arange(0, width, 2, device=device) / width)
    angles = torch.arange(count, device=device)[:, None] * rates
    return torch.stack([angles.sin(), angles.cos()], 2).flatten(1)[:, :width]


class Norm(nn.BatchNorm1d):
    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.flatten(0, -2)).view(input.shape)


class TimeConvolution(nn.Conv1d):
    """Each clip is convolved as if alone, with zeros beyond its ends."""

    def forward(self, x: Tensor, lengths: Lengths) -> Tensor:  # type: ignore[override]
        (kernel,), (stride,) = self.kernel_size, self.stride
        slots = strided([length + kernel // 2 for length in lengths], stride)
        slots[-1] += -sum(slots) % (_FRAMES_ROUNDED_TO // min(stride, _FRAMES_ROUNDED_TO))
        pieces = []
        for clip, slot in zip(x.split(lengths, 1), slots, strict=True):
            pieces += [clip, x.new_zeros(len(x), slot * stride - clip.shape[1], x.shape[2])]
        # As an image of one row with its channels last, which needs no copy.
        row = torch.cat(pieces, 1)[:, None].permute(0, 3, 1, 2)
        y = F.conv2d(row, self.weight[:, :, None], self.bias, (1, stride), (0, kernel // 2))
        kept = zip(strided(lengths, stride), slots, strict=True)
        sizes = [size for length, slot in kept for size in (length, slot - length)]
        return torch.cat(y[:, :, 0].transpose(1, 2).split(sizes, 1)[::2], 1)
