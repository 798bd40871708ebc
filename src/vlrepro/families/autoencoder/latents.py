"""What the training images' codes are like: how to sample one, pass between two, or edit one."""

import math
from abc import ABC, abstractmethod

import torch
from torch import Tensor, nn

from vlrepro.engine.randomness import Randomness
from vlrepro.families.autoencoder.settings import NetworkSettings

_SMALLEST_EIGENVALUE = 1e-6
_CHUNK = 4096


def _signs(values: Tensor) -> Tensor:
    return torch.where(values >= 0, 1.0, -1.0)


def _anchored(codes: Tensor) -> Tensor:
    return nn.functional.pad(codes.double(), (0, 1), value=1)


def second_moments(codes: Tensor) -> Tensor:
    """(d + 1, d + 1), of the codes with a constant 1 added. Its last row holds their means."""
    parts = map(_anchored, codes.split(_CHUNK))
    return sum((part.T @ part for part in parts), torch.zeros(())) / len(codes)


def _floored(matrix: Tensor) -> Tensor:
    values, vectors = torch.linalg.eigh(matrix)
    return vectors * values.clamp(min=_SMALLEST_EIGENVALUE) @ vectors.T


class Latents(nn.Module, ABC):
    """Codes are (N, d) on the CPU."""

    attribute_means: Tensor  # (attributes, d)
    attribute_directions: Tensor  # likewise

    def __init__(self, length: int, attributes: int) -> None:
        super().__init__()
        self.length = length
        self.register_buffer("attribute_means", torch.zeros(attributes, length))
        self.register_buffer("attribute_directions", torch.zeros(attributes, length))

    @property
    def _centre(self) -> Tensor:
        return torch.zeros(self.length)

    def fit_attribute(self, attribute: int, mean: Tensor, rival: Tensor | None = None) -> None:
        """After `fit`, from the mean code of the images that have it, and of some that do not."""
        direction = mean - self._centre if rival is None else (mean - rival) / 2
        self.attribute_means[attribute], self.attribute_directions[attribute] = mean, direction

    @abstractmethod
    def fit(self, codes: Tensor) -> dict[str, float]:
        """Returns figures about the fit."""

    @abstractmethod
    def sample(self, is_correlated: bool, rng: Randomness) -> Tensor: ...

    @abstractmethod
    def between(self, first: Tensor, second: Tensor, share: float) -> Tensor:
        """Exactly `first` at 0, and `second` at 1."""

    @abstractmethod
    def edit(self, codes: Tensor, attribute: int, threshold: float) -> Tensor:
        """Editing twice is editing once."""


class BinaryLatents(Latents):
    """Bits are the signs of correlated Gaussians, one more of which is the anchor."""

    correlation: Tensor

    def __init__(self, length: int, attributes: int) -> None:
        super().__init__(length, attributes)
        self.register_buffer("correlation", torch.eye(length + 1, dtype=torch.float64))

    def fit(self, codes: Tensor) -> dict[str, float]:
        moments = second_moments(codes)
        # The signs of Gaussians with correlation ρ have the mean product 2/π · arcsin ρ.
        wanted = torch.sin(math.pi / 2 * moments)
        floored = _floored(wanted)
        scale = floored.diagonal().rsqrt()
        self.correlation = scale[:, None] * floored * scale
        return {
            "repair": float((self.correlation - wanted).norm() / wanted.norm()),
            "constant_bits": int((moments[-1, :-1].abs() == 1).sum()),
        }

    def sample(self, is_correlated: bool, rng: Randomness) -> Tensor:
        normal = rng.normal("code", [self.length + 1]).double()
        if is_correlated:
            normal = normal @ torch.linalg.cholesky(self.correlation).T
        signs = _signs(normal)
        return signs[:, :-1] * signs[:, -1:]

    def _direction(self, codes: Tensor) -> Tensor:
        """A unit vector with the code's signs, longest in the bits that the others support."""
        anchored = _anchored(codes)
        support = (anchored @ self.correlation).abs()
        return nn.functional.normalize(anchored * (support + 0.05 * support.mean(1, keepdim=True)))

    def between(self, first: Tensor, second: Tensor, share: float) -> Tensor:
        start, end = self._direction(first), self._direction(second)
        angle = (start * end).sum(1, keepdim=True).clamp(-1, 1).acos().clamp(min=1e-6)
        blend = torch.sin((1 - share) * angle) * start + torch.sin(share * angle) * end
        return _signs(blend[:, :-1])

    def edit(self, codes: Tensor, attribute: int, threshold: float) -> Tensor:
        direction = self.attribute_directions[attribute]
        return torch.where(direction.abs() > threshold, _signs(direction), codes)


class RealLatents(Latents):
    """For a VAE's means and for rounded codes: one Gaussian stands in for the correlated bits."""

    mean: Tensor
    covariance: Tensor

    def __init__(self, length: int, attributes: int, is_bounded: bool) -> None:
        super().__init__(length, attributes)
        self._is_bounded = is_bounded
        self.register_buffer("mean", torch.zeros(length, dtype=torch.float64))
        self.register_buffer("covariance", torch.eye(length, dtype=torch.float64))

    @property
    def _centre(self) -> Tensor:
        return self.mean.float()

    def fit(self, codes: Tensor) -> dict[str, float]:
        moments = second_moments(codes)
        self.mean = moments[-1, :-1].clone()
        self.covariance = _floored(moments[:-1, :-1] - self.mean.outer(self.mean))
        return {}

    def sample(self, is_correlated: bool, rng: Randomness) -> Tensor:
        """Independent samples are the prior's: uniform in tanh's range, or standard normal."""
        normal = rng.normal("code", [self.length])
        if not is_correlated:
            return torch.erf(normal / math.sqrt(2)) if self._is_bounded else normal
        codes = (self.mean + normal.double() @ torch.linalg.cholesky(self.covariance).T).float()
        return codes.clamp(-1, 1) if self._is_bounded else codes

    def between(self, first: Tensor, second: Tensor, share: float) -> Tensor:
        return (1 - share) * first + share * second

    def edit(self, codes: Tensor, attribute: int, threshold: float) -> Tensor:
        """Moves in the attribute's direction, until level with its mean code."""
        target = self.attribute_means[attribute]
        direction = nn.functional.normalize(self.attribute_directions[attribute], dim=0)
        return codes + ((target - codes) @ direction)[:, None] * direction


def new_latents(settings: NetworkSettings, attributes: int) -> Latents:
    if settings.is_binary:
        return BinaryLatents(settings.bits, attributes)
    return RealLatents(settings.code_length, attributes, is_bounded=settings.kind != "vae")
