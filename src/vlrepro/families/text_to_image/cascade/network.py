"""The denoising U-Net, for the base stage and for super-resolution alike.

Images are (B, 3, H, W). Inside the network, feature maps are (B, H, W, C).
"""

import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.families.text_to_image.cascade.blocks import (
    AttentionBlock,
    Context,
    Conv,
    Modulation,
    ResidualBlock,
    fold,
    normalise,
    sinusoids,
    unfold,
    zeroed,
)
from vlrepro.families.text_to_image.cascade.settings import UNetConfig, UNetShape
from vlrepro.nn.layers import Linear, WideLinear

TEACHER_WIDTH = 256  # of ResNet-18's third stage
_LEVEL_FEATURES = 32  # in the embedding of a noise level


def build_unet(
    config: UNetConfig, text_width: int, calibrate: Callable[["UNet"], None] | None = None
) -> "UNet":
    """Build a U-Net with random weights, or the user's network if the config names one.

    `calibrate` sets the built-in network's statistics, before the user's function gets it.
    """
    from vlrepro.engine.extending import customised  # it needs NumPy, which `UNet` does without

    unet = UNet(config.network, config.image_size, text_width, upscales=bool(config.lowres))
    if calibrate:
        calibrate(unet)
    heads = [name for name in ("early_head", "projector") if getattr(unet, name)]
    return customised(unet, config.network.custom, *heads)


class Outputs(NamedTuple):
    """What a U-Net with auxiliary losses returns, in place of the prediction alone."""

    prediction: Tensor  # (B, 3, H, W)
    early: Tensor | None = None  # likewise, from the early head
    deepest: Tensor | None = None  # (B, H, W, C): the features halfway through the lowest level


def as_outputs(returned: Tensor | Outputs) -> Outputs:
    """Wrap a network's result as `Outputs`, if it is only the prediction."""
    return Outputs(returned) if isinstance(returned, Tensor) else returned


class Caption(NamedTuple):
    """All that depends on the caption alone, so sampling computes it once for all steps."""

    summary: Tensor  # (B, D)
    text_memories: Sequence[Tensor]  # as in `Context`
    mask: Tensor  # (B, 1 + L): a learned null token, then the caption's
    sketch: Tensor | None  # (B, H, W, C)


class UNet(nn.Module):
    """A U-Net that denoises an image, given a caption and perhaps a low-resolution image.

    Pixels are folded into patches first, which keeps all work off the full-resolution grid. An
    efficient U-Net (Saharia et al. 2022) halves the resolution before its first blocks too, and
    restores it after its last, so that only the stem and the head see the finest grid.
    """

    def __init__(self, shape: UNetShape, image_size: int, text_width: int, upscales: bool) -> None:
        super().__init__()
        self.patch_size = shape.patch_size
        patch_width = 3 * shape.patch_size**2
        side = image_size // shape.patch_size
        input_count = 2 if upscales else 1  # the noisy image, and any low-resolution one
        width = shape.widths[0]
        self.condition = Conditioner(text_width, shape.context_width, level_count=input_count)
        self.body: nn.Module
        if shape.efficient:
            width //= 2
            self.body = Lower(width, Level(shape, 0, side // 2), shape.widths[0])
        else:
            self.body = Level(shape, 0, side)
        self.stem = Conv(input_count * patch_width, width)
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
        self.early_head: EarlyHead | None = None
        if shape.aids.early_head:
            first_patch = 2 * shape.patch_size if shape.efficient else shape.patch_size
            self.early_head = EarlyHead(shape.widths[0], shape.context_width, first_patch)
        self.projector = _projector(shape.widths[-1]) if shape.aids.alignment else None
        # A plain list, because the blocks own these layers.
        self._text_projections: list[nn.Module] = []
        for block in self.body.modules():
            if isinstance(block, AttentionBlock) and block.project_text is not None:
                block.slot = len(self._text_projections)
                self._text_projections.append(block.project_text)
        self.to(memory_format=torch.channels_last)

    def read(self, text: Tensor, mask: Tensor) -> Caption:
        """Compute all that depends only on `text` (B, L, D) and its `mask` (B, L)."""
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
        """Predict from `noisy` and any upsampled `lowres`, both (B, 3, H, W), at levels (B,)."""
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


# The levels of resolution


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
    """Halves the resolution, runs a level there, doubles it again and adds the skip."""

    def __init__(self, width: int, level: Level, level_width: int) -> None:
        super().__init__()
        self.down = Linear(4 * width, level_width)
        self.level = level
        self.up = Linear(level_width, 4 * width)

    def forward(self, features: Tensor, context: Context) -> Tensor:
        lower = self.level(self.down(fold(features, 2)), context)
        return torch.add(unfold(self.up(lower), 2), features, alpha=1 / math.sqrt(2))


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


# Conditioning on the caption and the noise levels


class Conditioner(nn.Module):
    """Projects a caption's tokens, and embeds the pooled caption with the noise levels."""

    text_mean: Tensor
    text_deviation: Tensor

    def __init__(self, text_width: int, width: int, level_count: int) -> None:
        super().__init__()
        # T5's features differ widely in scale. These are set from the training captions.
        self.register_buffer("text_mean", torch.zeros(text_width))
        self.register_buffer("text_deviation", torch.ones(text_width))
        self.project = Linear(text_width, width)
        self.null_token = nn.Parameter(torch.zeros(width))
        self.pool = nn.Sequential(Linear(width, width), nn.SiLU(), Linear(width, width))
        self.levels = nn.Sequential(
            Linear(level_count * _LEVEL_FEATURES, width), nn.SiLU(), Linear(width, width)
        )

    def _standardise(self, text: Tensor) -> Tensor:
        return (text - self.text_mean).div_(self.text_deviation)

    def read(self, text: Tensor, mask: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return tokens (B, 1 + L, D) that are zero where masked, their mask, and the mean text."""
        if skips_padding(text.device):
            owners, places = mask.nonzero().unbind(1)
            real = self._standardise(
                text.flatten(0, 1).index_select(0, owners * mask.shape[1] + places)
            )
            total = real.new_zeros(len(text), real.shape[1]).index_add_(0, owners, real)
            projected = normalise(self.project(real))
            tokens = projected.new_zeros(*mask.shape, projected.shape[1])
            tokens[owners, places] = projected
        else:
            real = self._standardise(text) * mask[..., None]
            total, tokens = real.sum(1), normalise(self.project(real)) * mask[..., None]
        # The null token is always present, so a dropped caption is one whose mask is all false.
        tokens = torch.cat([self.null_token.expand(len(text), 1, -1), tokens], dim=1)
        mean = total / mask.sum(1, keepdim=True).clamp(min=1)
        return tokens, F.pad(mask, (1, 0), value=True), mean

    def summarise_text(self, tokens: Tensor, mask: Tensor) -> Tensor:
        """Pool the tokens to (B, D)."""
        return self.pool(tokens.sum(1) / mask.sum(1, keepdim=True))

    def summarise(self, caption: Caption, log_snrs: list[Tensor]) -> Tensor:
        """Return the vector (B, D) that modulates every block."""
        levels = torch.cat([sinusoids(log_snr, _LEVEL_FEATURES) for log_snr in log_snrs], dim=1)
        return F.silu(caption.summary + self.levels(levels))


def skips_padding(device: torch.device) -> bool:
    """Tell whether to project only real tokens. On a GPU, counting them makes the host wait."""
    return device.type == "cpu" and not torch.compiler.is_compiling()


class Sketch(nn.Module):
    """A feature map straight from the caption, through one wide hidden layer.

    Its weights are used once for each image, not once for each position, so it holds far more for
    its cost than the blocks do.
    """

    whitening: Tensor
    _GAIN = 0.3  # the first layer learns at this share of the rate
    _THRESHOLD = 0.75  # few units fire for one caption, so captions disturb each other little

    def __init__(self, text_width: int, hidden_width: int, side: int, width: int) -> None:
        super().__init__()
        self.shape = (side, side, width)
        self.register_buffer("whitening", torch.eye(text_width))
        self.recognise = WideLinear(text_width, hidden_width)
        self.recognise.weight.data /= self._GAIN
        self.draw = zeroed(WideLinear(hidden_width, side * side * width))

    def calibrate(self, mean_texts: Tensor) -> None:
        """Fit a partial whitening to `mean_texts` (N, D), or common words would drown the rest."""
        precise = mean_texts.double()
        variances, directions = torch.linalg.eigh(precise.T @ precise)
        relative = variances / variances.mean().clamp(min=1e-12)
        self.whitening.copy_(directions * (relative + 0.05) ** -0.35 @ directions.T)

    def forward(self, mean_text: Tensor) -> Tensor:
        evidence = self.recognise(self._GAIN * normalise(mean_text @ self.whitening))
        return self.draw(normalise(F.relu(evidence - self._THRESHOLD))).unflatten(1, self.shape)


# The heads of the auxiliary losses


class EarlyHead(nn.Module):
    """A weak prediction from the first blocks, which internal guidance steers away from."""

    def __init__(self, width: int, context_width: int, patch_size: int) -> None:
        super().__init__()
        self.patch_size = patch_size
        self.modulate = Modulation(width, context_width)
        self.head = zeroed(Linear(width, 3 * patch_size**2))

    def forward(self, features: Tensor, summary: Tensor) -> Tensor:
        patches = self.head(self.modulate(features, summary))
        return unfold(patches, self.patch_size).permute(0, 3, 1, 2)


def _projector(width: int) -> nn.Module:
    """Build the MLP from a U-Net's features to the teacher's."""
    hidden = TEACHER_WIDTH
    return nn.Sequential(Linear(width, hidden), nn.SiLU(), Linear(hidden, TEACHER_WIDTH))
