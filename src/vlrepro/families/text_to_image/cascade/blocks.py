"""The U-Net's building blocks. Feature maps are (B, H, W, C), so linear layers need no copies."""

import math
from collections.abc import Sequence
from typing import NamedTuple, TypeVar

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.nn.layers import Linear, Recomputable, attend

Layer = TypeVar("Layer", nn.Linear, nn.Conv2d)


class Context(NamedTuple):
    """What every block is conditioned on."""

    summary: Tensor  # (B, D): noise levels and the pooled caption
    text_memories: Sequence[Tensor]  # (B, L, 2C): keys and values, for each block that reads text
    mask: Tensor  # (B, L)
    halfway: list[Tensor] | None = None  # if given, each level adds its features to it


def zeroed(layer: Layer) -> Layer:
    """Start a branch at zero, so that a new block is the identity."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def fold(features: Tensor, side: int) -> Tensor:
    """Move each patch of `side` × `side` positions into the channels (space-to-depth)."""
    return rearrange(features, "b (h p) (w q) c -> b h w (p q c)", p=side, q=side)


def unfold(features: Tensor, side: int) -> Tensor:
    """Undo `fold` (depth-to-space)."""
    return rearrange(features, "b h w (p q c) -> b (h p) (w q) c", p=side, q=side)


def normalise(features: Tensor) -> Tensor:
    """Normalise each position alone. Statistics of an image would let one region tint another."""
    return F.layer_norm(features, features.shape[-1:])


def sinusoids(values: Tensor, count: int) -> Tensor:
    """Embed log signal-to-noise ratios (B,), which lie within ±15, as (B, count)."""
    frequencies = torch.linspace(
        math.log(0.05), math.log(4), count // 2, device=values.device
    ).exp()
    angles = values[:, None] * frequencies
    return torch.cat([angles.sin(), angles.cos()], dim=1)


class Conv(nn.Conv2d):
    """A 3 × 3 convolution of (B, H, W, C), which PyTorch sees as channels-last memory."""

    def __init__(self, in_width: int, out_width: int) -> None:
        super().__init__(in_width, out_width, 3, padding=1)

    def forward(self, input: Tensor) -> Tensor:
        return super().forward(input.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class Modulation(nn.Module):
    """Adaptive layer norm, whose scale and shift come from the noise level and the caption."""

    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.scale_shift = zeroed(Linear(context_width, 2 * width))

    def forward(self, features: Tensor, summary: Tensor) -> Tensor:
        scale, shift = self.scale_shift(summary)[:, None, None].chunk(2, dim=-1)
        return torch.addcmul(shift, normalise(features), 1 + scale)


class ResidualBlock(Recomputable):
    """Two convolutions on a residual branch."""

    def __init__(self, width: int, context_width: int) -> None:
        super().__init__()
        self.modulate = Modulation(width, context_width)
        self.first = Conv(width, width)
        self.second = zeroed(Conv(width, width))

    def forward(self, features: Tensor, context: Context) -> Tensor:
        hidden = self.first(self.modulate(features, context.summary))
        return features + self.second(F.silu(hidden))


class AttentionBlock(Recomputable):
    """Attention to the image, the caption or both in one softmax, then an MLP."""

    def __init__(
        self, width: int, context_width: int, heads: int, *, to_image: bool, to_text: bool
    ) -> None:
        super().__init__()
        self.heads = heads
        self.slot = 0  # its place in `Context.text_memories`, which the U-Net assigns
        self.modulate = Modulation(width, context_width)
        self.project = Linear(width, 3 * width if to_image else width, bias=False)
        self.project_text = Linear(context_width, 2 * width, bias=False) if to_text else None
        self.merge = zeroed(Linear(width, width))
        self.modulate_hidden = Modulation(width, context_width)
        self.expand = Linear(width, 2 * width)
        self.contract = zeroed(Linear(2 * width, width))

    def called_from_outside(self) -> list[nn.Module]:
        return [] if self.project_text is None else [self.project_text]

    def forward(self, features: Tensor, context: Context) -> Tensor:
        attended = self._attend(self.modulate(features, context.summary).flatten(1, 2), context)
        features = features + self.merge(attended).view(features.shape)
        hidden = self.expand(self.modulate_hidden(features, context.summary))
        return features + self.contract(F.silu(hidden))

    def _attend(self, positions: Tensor, context: Context) -> Tensor:
        projected = self.project(positions)
        width = positions.shape[-1]
        queries, memory = projected.split([width, projected.shape[-1] - width], dim=-1)
        mask = None
        if self.project_text is not None:
            text = context.text_memories[self.slot]
            memory = torch.cat([memory, text], dim=1) if memory.shape[-1] else text
            mask = F.pad(context.mask, (memory.shape[1] - text.shape[1], 0), value=True)
            mask = mask[:, None, None]
        queries, keys, values = (
            part.unflatten(-1, (self.heads, -1)).transpose(1, 2)
            for part in (queries, *memory.chunk(2, dim=-1))
        )
        return attend(queries, keys, values, mask).transpose(1, 2).flatten(2)
