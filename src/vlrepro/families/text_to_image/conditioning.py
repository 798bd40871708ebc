"""What a U-Net makes of a caption and of the noise levels."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.families.text_to_image.blocks import normalise, sinusoids, zeroed
from vlrepro.nn.layers import Linear, WideLinear

_LEVEL_FEATURES = 32


class Caption(NamedTuple):
    """All that depends on the caption alone, so sampling computes it once for all steps."""

    summary: Tensor  # (B, D)
    text_memories: Sequence[Tensor]  # as in `Context`
    mask: Tensor  # (B, 1 + L): a learned null token, then the caption's
    sketch: Tensor | None  # (B, H, W, C)


def skips_padding(device: torch.device) -> bool:
    """On a GPU, counting the real tokens would make the host wait."""
    return device.type == "cpu" and not torch.compiler.is_compiling()


class Conditioner(nn.Module):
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
        """Tokens (B, 1 + L, D), zero where they are masked; their mask; and the mean of `text`."""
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
        return self.pool(tokens.sum(1) / mask.sum(1, keepdim=True))

    def summarise(self, caption: Caption, log_snrs: list[Tensor]) -> Tensor:
        levels = torch.cat([sinusoids(log_snr, _LEVEL_FEATURES) for log_snr in log_snrs], dim=1)
        return F.silu(caption.summary + self.levels(levels))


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
        """Partly whiten like these (N, D), or a few common words would drown all the others."""
        precise = mean_texts.double()
        variances, directions = torch.linalg.eigh(precise.T @ precise)
        relative = variances / variances.mean().clamp(min=1e-12)
        self.whitening.copy_(directions * (relative + 0.05) ** -0.35 @ directions.T)

    def forward(self, mean_text: Tensor) -> Tensor:
        evidence = self.recognise(self._GAIN * normalise(mean_text @ self.whitening))
        return self.draw(normalise(F.relu(evidence - self._THRESHOLD))).unflatten(1, self.shape)
