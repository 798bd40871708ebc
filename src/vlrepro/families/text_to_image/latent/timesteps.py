"""The two processes as diffusers' denoisers know them: by timesteps, in place of noise levels."""

from typing import Any

import torch
from diffusers import DDPMScheduler
from torch import Tensor

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.families.text_to_image.latent.denoiser_config import DenoiserConfig
from vlrepro.families.text_to_image.latent.settings import DiffusionSettings
from vlrepro.families.text_to_image.processes import (
    RectifiedFlow,
    VariancePreserving,
    flow_time,
    log_snr_at,
)
from vlrepro.families.text_to_image.settings import Prediction


class DiscreteDiffusion(VariancePreserving):
    """Diffusion over the timesteps of a diffusers schedule. A level counts as the nearest one."""

    def __init__(self, prediction: Prediction, schedule: dict[str, Any]) -> None:
        super().__init__(prediction)
        with torch.device("cpu"):
            self._signal = DDPMScheduler(**schedule).alphas_cumprod  # α² at each timestep
        self._levels = self._signal.double().logit(eps=1e-12).float()
        self._rising_bounds = -(self._levels[1:] + self._levels[:-1]) / 2

    def levels(self, timesteps: Tensor) -> Tensor:
        return self._levels[timesteps]

    def timesteps(self, log_snr: Tensor) -> Tensor:
        return torch.bucketize(-log_snr, send(self._rising_bounds, log_snr.device))

    def sample_levels(self, rng: Randomness, settings: DiffusionSettings) -> Tensor:
        return self.levels(torch.from_numpy(rng.below("time", len(self._levels))))

    def scales(self, log_snr: Tensor) -> tuple[Tensor, Tensor]:
        signal = self._signal_at(log_snr).view(-1, 1, 1, 1)
        return signal.sqrt(), (1 - signal).sqrt()

    def add_noise(self, clean: Tensor, noise: Tensor, log_snr: Tensor) -> Tensor:
        """Round as diffusers does, without a fused multiply-add."""
        alpha, sigma = self.scales(log_snr)
        return alpha * clean + sigma * noise

    def min_snr_weights(self, log_snr: Tensor, cap: float) -> Tensor:
        """Return the weights (B,) of Hang et al. 2023, restated for the kind of prediction."""
        signal = self._signal_at(log_snr)
        snr = signal / (1 - signal)
        capped = snr.clamp(max=cap)
        weights = {"epsilon": (cap / snr).clamp(max=1), "v": capped / (snr + 1), "x": capped}
        return weights[self.prediction]

    def _signal_at(self, log_snr: Tensor) -> Tensor:
        return send(self._signal, log_snr.device)[self.timesteps(log_snr)]


class TimestepFlow(RectifiedFlow):
    """A flow whose timestep is its time, multiplied by the length of a diffusers schedule."""

    def __init__(self, length: int) -> None:
        super().__init__("v")
        self._length = length

    def timesteps(self, log_snr: Tensor) -> Tensor:
        return self._length * flow_time(log_snr)

    def sample_levels(self, rng: Randomness, settings: DiffusionSettings) -> Tensor:
        return log_snr_at(rng.uniform("time"), settings.schedule or "logit_normal", settings.shift)

    def min_snr_weights(self, log_snr: Tensor, cap: float) -> Tensor:
        """Return the weights (B,) of Hang et al. 2023, restated for the velocity."""
        return log_snr.exp().clamp(max=cap) * flow_time(log_snr).square()


def process_of(config: DenoiserConfig) -> DiscreteDiffusion | TimestepFlow:
    if config.is_flow:
        return TimestepFlow(config.schedule["num_train_timesteps"])
    return DiscreteDiffusion(config.prediction, config.schedule)
