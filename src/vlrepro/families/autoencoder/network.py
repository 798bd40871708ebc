"""The published encoder and decoder, with a code of bits, rounded numbers or Gaussians between."""

from itertools import pairwise
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.extending import customised
from vlrepro.families.autoencoder.settings import NetworkSettings
from vlrepro.nn.layers import Linear, Recomputable

_SLOPE = 0.02
_SMALLEST = 4  # the side of the features next to the code
_MOST_IN_KL = 10


def quantise(values: Tensor, decimals: int | None) -> Tensor:
    """To ±1, or to `decimals` places. The gradient passes as if nothing had been done."""
    fixed = values.detach()
    exact = (
        torch.where(fixed >= 0, 1.0, -1.0) if decimals is None else fixed.round(decimals=decimals)
    )
    return exact + (values - fixed)


def kl_divergence(mean: Tensor, log_variance: Tensor) -> Tensor:
    """(B,), from the standard normal."""
    mean, log_variance = (v.clamp(-_MOST_IN_KL, _MOST_IN_KL) for v in (mean, log_variance))
    return (mean.square() + log_variance.exp() - 1 - log_variance).sum(1) / 2


def _conv(inputs: int, outputs: int) -> nn.Module:
    """The decoder's too: at stride 1, a transposed convolution is one with its kernel flipped."""
    return nn.Conv2d(inputs, outputs, 3, padding=1, bias=False)


def _resampling(inputs: int, outputs: int, up: bool) -> nn.Module:
    return (nn.ConvTranspose2d if up else nn.Conv2d)(inputs, outputs, 4, 2, 1, bias=False)


def _norm_and_activation(channels: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(channels), nn.LeakyReLU(_SLOPE, inplace=True)]


class _Stage(Recomputable):
    def __init__(self, inputs: int, outputs: int, up: bool) -> None:
        super().__init__()
        self.resample = nn.Sequential(_resampling(inputs, outputs, up), nn.BatchNorm2d(outputs))
        self.residual = nn.Sequential(
            nn.LeakyReLU(_SLOPE),
            _conv(outputs, outputs),
            *_norm_and_activation(outputs),
            _conv(outputs, outputs),
            nn.BatchNorm2d(outputs),
        )

    def forward(self, features: Tensor) -> Tensor:
        features = self.resample(features)
        return F.leaky_relu(features + self.residual(features), _SLOPE, inplace=True)


class _ToPlanes(nn.Module):
    def forward(self, rows: Tensor) -> Tensor:
        """Channels last in memory, which the convolutions are fastest on."""
        return rows.unflatten(1, (_SMALLEST, _SMALLEST, -1)).movedim(-1, 1)


class Encoding(NamedTuple):
    code: Tensor  # (B, d)
    measure: Tensor  # (B,): a VAE's KL divergence, or else the mean error of quantising


class Autoencoder(nn.Module):
    def __init__(self, settings: NetworkSettings, side: int) -> None:
        super().__init__()
        self.settings, self.side, width = settings, side, settings.width
        widths = [width * min(2**n, 4) for n in range((side // _SMALLEST).bit_length() - 2)]
        heads, start = 2 if settings.kind == "vae" else 1, settings.start_channels or widths[-1]
        self.encoder = nn.Sequential(
            _conv(settings.channels, width),
            *_norm_and_activation(width),
            *(_Stage(*pair, up=False) for pair in pairwise([width, *widths])),
            _resampling(widths[-1], 4 * width, up=False),
            nn.Flatten(),
            Linear(4 * width * _SMALLEST**2, heads * settings.code_length),
        )
        self.decoder = nn.Sequential(
            Linear(settings.code_length, start * _SMALLEST**2),
            _ToPlanes(),
            *(_Stage(*pair, up=True) for pair in pairwise([start, *reversed(widths)])),
            _resampling(width, width, up=True),
            *_norm_and_activation(width),
            _conv(width, settings.channels),
        )
        for layer in self.modules():
            if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d):
                nn.init.normal_(layer.weight, std=0.02)
        self.to(memory_format=torch.channels_last)

    def encode(self, images: Tensor, noise: Tensor | None = None) -> Encoding:
        """From (B, C, H, W) in [0, 1]. Without `noise`, a VAE's code is its mean."""
        outputs = self.encoder(images).float()
        if self.settings.kind == "vae":
            mean, log_variance = outputs.chunk(2, dim=1)
            code = mean if noise is None else mean + (log_variance / 2).exp() * noise
            return Encoding(code, kl_divergence(mean, log_variance))
        squashed = outputs.tanh()
        code = quantise(squashed, self.settings.decimals)
        return Encoding(code, (squashed - code).detach().abs().mean(1))

    def forward(self, images: Tensor, noise: Tensor | None = None) -> tuple[Tensor, Encoding]:
        """The reconstruction is the sigmoid of the first result."""
        encoding = self.encode(images, noise)
        return self.decoder(encoding.code).float(), encoding


def build_autoencoder(settings: NetworkSettings, side: int) -> Autoencoder:
    members = "encode", "decoder", "settings", "side"
    return customised(Autoencoder(settings, side), settings.custom, *members)
