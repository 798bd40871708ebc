"""The denoising loss in latents."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.text_to_image.latent.denoiser_config import DenoiserConfig
from vlrepro.families.text_to_image.latent.settings import DiffusionSettings
from vlrepro.families.text_to_image.latent.timesteps import process_of
from vlrepro.families.text_to_image.objectives import DenoisingStep, custom_losses


class LatentTask:
    """Noises each image's latents to a random time, and scores the denoiser's prediction.

    Batches hold `moments` (B, 2C, h, w), `text` (B, L, D) and `mask` (B, L). `empty` (E, D) is the
    embedding of the empty prompt, which takes the place of a dropped caption.
    """

    def __init__(self, config: DenoiserConfig, settings: DiffusionSettings, empty: Tensor) -> None:
        self._process = process_of(config)
        self._settings = settings
        self._empty = empty

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        text, mask = batch["text"], batch["mask"]
        is_dropped = send(rng.uniform("drop")[:, None] < self._settings.caption_drop, text.device)
        no_text, no_mask = as_padded_caption(self._empty, mask.shape[1])
        text = no_text.where(is_dropped[..., None], text)
        mask = no_mask.where(is_dropped, mask)
        losses, outputs = self._losses(model, {**batch, "text": text, "mask": mask}, rng)
        total = losses.sum()
        return Loss(
            total, len(losses), {"objective": total} if self._settings.custom else {}, outputs
        )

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
        outputs = {"latents": latents}

        def predict(noisy: Tensor, log_snr: Tensor) -> Tensor:
            timesteps = self._process.timesteps(send(log_snr, mean.device))
            prediction = model(noisy, timesteps, batch["text"], batch["mask"]).float()
            if "prediction" not in outputs:
                outputs.update(noisy=noisy, timesteps=timesteps, prediction=prediction)
            return prediction

        noise = rng.normal("noise", mean.shape[1:], mean.device)
        log_snr = send(self._process.sample_levels(rng, self._settings), mean.device)
        if objective := self._settings.custom:
            step = DenoisingStep(latents, noise, log_snr, predict, self._process, rng, model)
            return custom_losses(objective, step), outputs
        target = self._process.target(latents, noise, log_snr)
        prediction = predict(self._process.add_noise(latents, noise, log_snr), log_snr)
        errors = (prediction - target).square()
        if cap := self._settings.min_snr:
            errors = self._process.min_snr_weights(log_snr, cap).view(-1, 1, 1, 1) * errors
        return errors.mean((1, 2, 3)), outputs | {"noise": noise, "target": target}


def as_padded_caption(embedding: Tensor, length: int) -> tuple[Tensor, Tensor]:
    """Pad one prompt's `embedding` (E, D) to text (1, length, D), and return it with its mask."""
    mask = torch.arange(length, device=embedding.device) < len(embedding)
    return F.pad(embedding, (0, 0, 0, length - len(embedding)))[None], mask[None]
