"""The denoising network, for the base stage and for super-resolution alike."""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn

from vlrepro.families.text_to_image.aids import EarlyHead, projector
from vlrepro.families.text_to_image.blocks import (
    AttentionBlock,
    Context,
    Conv,
    Modulation,
    ResidualBlock,
    fold,
    normalise,
    unfold,
    zeroed,
)
from vlrepro.families.text_to_image.conditioning import Caption, Conditioner, Sketch
from vlrepro.families.text_to_image.shape import UNetShape
from vlrepro.nn.layers import Linear


class Outputs(NamedTuple):
    """What a U-Net with an early head or alignment returns, in place of the prediction alone."""

    prediction: Tensor  # (B, 3, H, W)
    early: Tensor | None = None  # likewise
    deepest: Tensor | None = None  # (B, H, W, C): the features halfway through the lowest level


def as_outputs(returned: Tensor | Outputs) -> Outputs:
    return Outputs(returned) if isinstance(returned, Tensor) else returned


def _blocks(shape: UNetShape, level: int) -> nn.ModuleList:
    width, context_width = shape.widths[level], shape.context_width
    attention = shape.attention[level]
    blocks = nn.ModuleList(
        ResidualBlock(width, context_width) for _ in range(shape.residual_blocks[level])
    )
    blocks.extend(
        AttentionBlock(
            width,
            context_width,
            shape.heads,
            to_image=attention != "cross",
            to_text=attention != "self",
        )
        for _ in range(shape.attention_blocks[level])
    )
    return blocks


class Level(nn.Module):
    """One resolution, wrapped around all the lower ones. The lowest runs its blocks once."""

    def __init__(self, shape: UNetShape, level: int, side: int) -> None:
        super().__init__()
        width = shape.widths[level]
        self.positions = (
            nn.Parameter(0.02 * torch.randn(side, side, width)) if shape.positions else None
        )
        self.before = _blocks(shape, level)
        self.lower: Lower | None = None
        self.after = nn.ModuleList()
        if level + 1 < len(shape.widths):
            self.lower = Lower(width, Level(shape, level + 1, side // 2), shape.widths[level + 1])
            self.after = _blocks(shape, level)

    def forward(self, features: Tensor, context: Context) -> Tensor:
        if self.positions is not None:
            features = features + self.positions.to(features.dtype)
        blocks = [*self.before, *self.after]
        half = len(self.before) if self.lower else math.ceil(len(blocks) / 2)
        for block in blocks[:half]:
            features = block(features, context)
        if context.halfway is not None:
            context.halfway.append(features)
        if self.lower is not None:
            features = self.lower(features, context)
        for block in blocks[half:]:
            features = block(features, context)
        return features


class Lower(nn.Module):
    """Halve the resolution, run a level there, double it again and add the skip."""

    def __init__(self, width: int, level: Level, level_width: int) -> None:
        super().__init__()
        self.down = Linear(4 * width, level_width)
        self.level = level
        self.up = Linear(level_width, 4 * width)

    def forward(self, features: Tensor, context: Context) -> Tensor:
        lower = self.level(self.down(fold(features, 2)), context)
        return torch.add(unfold(self.up(lower), 2), features, alpha=1 / math.sqrt(2))


class UNet(nn.Module):
    """Pixels are folded into patches first, which keeps all work off the full-resolution grid.

    An efficient U-Net (Saharia et al. 2022) halves the resolution before its first blocks too,
    and restores it after its last, so that only the stem and the head see the finest grid.
    """

    def __init__(self, shape: UNetShape, image_size: int, text_width: int, upscales: bool) -> None:
        super().__init__()
        self.patch_size = shape.patch_size
        patch_width = 3 * shape.patch_size**2
        side = image_size // shape.patch_size
        images = 2 if upscales else 1
        width = shape.widths[0]
        self.condition = Conditioner(text_width, shape.context_width, level_count=images)
        self.body: nn.Module
        if shape.efficient:
            width //= 2
            self.body = Lower(width, Level(shape, 0, side // 2), shape.widths[0])
        else:
            self.body = Level(shape, 0, side)
        self.stem = Conv(images * patch_width, width)
        # A linear head alone cannot snap flat areas to one colour, and leaves them mottled.
        self.refine = nn.Sequential(
            Linear(width, 2 * width), nn.SiLU(), zeroed(Linear(2 * width, width))
        )
        self.modulate = Modulation(width, shape.context_width)
        self.head = zeroed(Conv(width, patch_width))
        self.sketch: Sketch | None = None
        if shape.sketch_width:
            self.sketch = Sketch(text_width, shape.sketch_width, side, width)
            # A way out from the first step on: behind a zero head, the sketch has no gradient.
            nn.init.eye_(self.head.weight.data[:, :, 1, 1]).mul_(0.3)
        aids, first_patch = shape.aids, shape.patch_size * (1 + shape.efficient)
        self.early_head: EarlyHead | None = None
        if aids.early_head:
            self.early_head = EarlyHead(shape.widths[0], shape.context_width, first_patch)
        self.projector = projector(shape.widths[-1]) if aids.alignment else None
        # A plain list, because the blocks own these layers.
        self._text_projections: list[nn.Module] = []
        for block in self.body.modules():
            if isinstance(block, AttentionBlock) and block.project_text is not None:
                block.slot = len(self._text_projections)
                self._text_projections.append(block.project_text)
        self.to(memory_format=torch.channels_last)

    def read(self, text: Tensor, mask: Tensor) -> Caption:
        """`text` is (B, L, D) and `mask` is (B, L)."""
        tokens, mask, mean = self.condition.read(text, mask)
        return Caption(
            self.condition.summarise_text(tokens, mask),
            [project(tokens) for project in self._text_projections],
            mask,
            self.sketch(mean) if self.sketch else None,
        )

    def denoise(
        self,
        noisy: Tensor,
        log_snr: Tensor,
        caption: Caption,
        lowres: Tensor | None = None,
        lowres_log_snr: Tensor | None = None,
    ) -> Tensor | Outputs:
        """`noisy` and `lowres` are (B, 3, H, W)."""
        log_snrs = [log_snr]
        if lowres is not None and lowres_log_snr is not None:
            noisy = torch.cat([noisy, lowres], dim=1)
            log_snrs.append(lowres_log_snr)
        summary = self.condition.summarise(caption, log_snrs)
        features = self.stem(fold(noisy.permute(0, 2, 3, 1), self.patch_size))
        if caption.sketch is not None:
            features = features + caption.sketch
        halfway: list[Tensor] | None = [] if self.early_head or self.projector else None
        context = Context(summary, caption.text_memories, caption.mask, halfway)
        features = self.body(features, context)
        features = self.modulate(features + self.refine(normalise(features)), summary)
        prediction = unfold(self.head(features), self.patch_size).permute(0, 3, 1, 2)
        if not halfway:
            return prediction
        early = self.early_head(halfway[0], summary) if self.early_head else None
        return Outputs(prediction, early, halfway[-1])

    def forward(
        self, noisy: Tensor, log_snr: Tensor, text: Tensor, mask: Tensor, *lowres: Tensor
    ) -> Tensor | Outputs:
        return self.denoise(noisy, log_snr, self.read(text, mask), *lowres)
