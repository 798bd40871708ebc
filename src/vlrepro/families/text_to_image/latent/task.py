"""The denoising loss in latents, over the discrete times of a diffusers schedule."""

from collections.abc import Sequence

import torch
from diffusers import DDPMScheduler
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.text_to_image.latent.denoiser_config import DenoiserConfig
from vlrepro.families.text_to_image.latent.settings import DiffusionSettings


class LatentTask:
    """Noises each image's latents to a random time, and scores the denoiser's prediction.

    Batches hold `moments` (B, 2C, h, w), `text` (B, L, D) and `mask` (B, L). `empty` (E, D) is the
    embedding of the empty prompt, which takes the place of a dropped caption.
    """

    def __init__(self, config: DenoiserConfig, settings: DiffusionSettings, empty: Tensor) -> None:
        self._prediction = config.schedule["prediction_type"]
        self._caption_drop = settings.caption_drop
        self._empty = empty
        with torch.device("cpu"):
            signal = DDPMScheduler(**config.schedule).alphas_cumprod
        weights = torch.ones_like(signal)
        if settings.min_snr:
            weights = _min_snr_weights(signal / (1 - signal), settings.min_snr, self._prediction)
        # For each time: α, σ and the weight of its loss.
        self._by_time = torch.stack([signal.sqrt(), (1 - signal).sqrt(), weights], dim=1)

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        text, mask = batch["text"], batch["mask"]
        is_dropped = send(rng.uniform("drop")[:, None] < self._caption_drop, text.device)
        no_text, no_mask = as_padded_caption(self._empty, mask.shape[1])
        text = no_text.where(is_dropped[..., None], text)
        mask = no_mask.where(is_dropped, mask)
        losses, outputs = self._losses(model, {**batch, "text": text, "mask": mask}, rng)
        return Loss(losses.sum(), len(losses), outputs=outputs)

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> Tensor:
        return self._losses(model, batch, rng)[0].cpu()

    def score(self, results: Sequence[Tensor]) -> dict[str, float]:
        return {"loss": torch.cat(list(results)).mean().item()}

    def _losses(
        self, model: nn.Module, batch: Batch, rng: Randomness
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the losses (B,), and the outputs that users' loss terms get."""
        mean, deviation = batch["moments"].float().chunk(2, dim=1)
        latents = mean + deviation * rng.normal("latents", mean.shape[1:], mean.device)
        noise = rng.normal("noise", mean.shape[1:], mean.device)
        times = torch.from_numpy(rng.below("time", len(self._by_time)))
        alpha, sigma, weight = send(self._by_time[times], mean.device).T[..., None, None, None]
        noisy, timesteps = alpha * latents + sigma * noise, send(times, mean.device)
        prediction = model(noisy, timesteps, batch["text"], batch["mask"]).float()
        if self._prediction == "v_prediction":
            target = alpha * noise - sigma * latents
        else:
            target = noise if self._prediction == "epsilon" else latents
        outputs = {"latents": latents, "noise": noise, "noisy": noisy, "timesteps": timesteps}
        losses = (weight * (prediction - target).square()).mean((1, 2, 3))
        return losses, outputs | {"prediction": prediction, "target": target}


def _min_snr_weights(snr: Tensor, cap: float, prediction: str) -> Tensor:
    """Return the weights of Hang et al. 2023, restated for the kind of prediction."""
    if prediction == "epsilon":
        return (cap / snr).clamp(max=1)
    capped = snr.clamp(max=cap)
    return capped / (snr + 1) if prediction == "v_prediction" else capped


def as_padded_caption(embedding: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Pad one prompt's `embedding` (E, D) to text (1, length, D), and return it with its mask."""
    mask = torch.arange(length, device=embedding.device) < len(embedding)
    return F.pad(embedding, (0, 0, 0, length - len(embedding)))[None], mask[None]
