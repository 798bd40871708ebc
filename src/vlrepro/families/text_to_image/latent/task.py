"""The denoising objective in latents, over the discrete times of a diffusers schedule."""

from collections.abc import Sequence

import torch
from diffusers import DDPMScheduler
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.text_to_image.latent.design import Design
from vlrepro.families.text_to_image.latent.settings import DiffusionSettings


def without_caption(empty: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """The vectors of the empty prompt, (E, D), as text (1, length, D) with its mask."""
    mask = torch.arange(length, device=empty.device) < len(empty)
    return F.pad(empty, (0, 0, 0, length - len(empty)))[None], mask[None]


class LatentTask:
    """Batches hold `moments` (B, 2C, h, w), `text` (B, L, D) and `mask` (B, L)."""

    def __init__(self, design: Design, settings: DiffusionSettings, empty: Tensor) -> None:
        self._prediction, self._empty = design.schedule["prediction_type"], empty
        self._caption_drop = settings.caption_drop
        with torch.device("cpu"):
            signal = DDPMScheduler(**design.schedule).alphas_cumprod
            weights, snr = torch.ones_like(signal), signal / (1 - signal)
        if settings.min_snr:  # Hang et al. 2023, restated for each kind of prediction
            capped = snr.clamp(max=settings.min_snr)
            for_epsilon = (settings.min_snr / snr).clamp(max=1)
            by_kind = {"epsilon": for_epsilon, "v_prediction": capped / (snr + 1), "sample": capped}
            weights = by_kind[self._prediction]
        self._by_time = torch.stack([signal.sqrt(), (1 - signal).sqrt(), weights], dim=1)

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        text, mask = batch["text"], batch["mask"]
        is_dropped = send(rng.uniform("drop")[:, None] < self._caption_drop, text.device)
        no_text, no_mask = without_caption(self._empty, mask.shape[1])
        text, mask = no_text.where(is_dropped[..., None], text), no_mask.where(is_dropped, mask)
        losses, outputs = self._losses(model, {**batch, "text": text, "mask": mask}, rng)
        return Loss(losses.sum(), len(losses), outputs=outputs)

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> Tensor:
        return self._losses(model, batch, rng)[0].cpu()

    def score(self, results: Sequence[Tensor]) -> dict[str, float]:
        return {"loss": torch.cat(list(results)).mean().item()}

    def _losses(
        self, model: nn.Module, batch: Batch, rng: Randomness
    ) -> tuple[Tensor, dict[str, Tensor]]:
        mean, deviation = batch["moments"].float().chunk(2, dim=1)
        latents = mean + deviation * rng.normal("latents", mean.shape[1:], mean.device)
        noise = rng.normal("noise", mean.shape[1:], mean.device)
        times = torch.from_numpy(rng.below("time", len(self._by_time)))
        alpha, sigma, weight = send(self._by_time[times], mean.device).T[..., None, None, None]
        noisy, timesteps = alpha * latents + sigma * noise, send(times, mean.device)
        prediction = model(noisy, timesteps, batch["text"], batch["mask"]).float()
        target = noise if self._prediction == "epsilon" else latents
        if self._prediction == "v_prediction":
            target = alpha * noise - sigma * latents
        outputs = {"latents": latents, "noise": noise, "noisy": noisy, "timesteps": timesteps}
        losses = (weight * (prediction - target).square()).mean((1, 2, 3))
        return losses, outputs | {"prediction": prediction, "target": target}
