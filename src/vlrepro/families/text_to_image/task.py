"""The denoising objective of one U-Net."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from vlrepro.data.resize import resize, to_unit
from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.families.text_to_image import diffusion
from vlrepro.families.text_to_image.lowres import lowres_condition
from vlrepro.families.text_to_image.settings import Denoising


def real_images(pixels: Tensor, design: Denoising) -> tuple[Tensor, Tensor | None]:
    """A U-Net's target images and, for super-resolution, those of the U-Net before it."""
    full = to_unit(pixels)
    small = resize(full, design.lowres.image_size) if design.lowres else None
    return resize(full, design.image_size), small


def _crop(images: Tensor, side: int, rng: Randomness) -> Tensor:
    """The same `rng` gives the same windows."""
    tops, lefts = (rng.below(name, images.shape[-1] - side + 1) for name in ("top", "left"))
    windows = zip(images, tops, lefts, strict=True)
    return torch.stack([image[:, y : y + side, x : x + side] for image, y, x in windows])


@dataclass(frozen=True)
class DenoisingTask:
    """Batches hold `pixels` (B, H, W, 3) uint8, `text` (B, L, D) and `mask` (B, L)."""

    design: Denoising

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        kept = rng.uniform("drop") >= self.design.diffusion.caption_drop
        mask = batch["mask"] & send(kept[:, None], batch["mask"].device)
        losses, outputs = self._forward(model, {**batch, "mask": mask}, rng)
        return Loss(losses.sum(), len(mask), outputs=outputs)

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> Tensor:
        return self._forward(model, batch, rng)[0].cpu()

    def score(self, results: Sequence[Tensor]) -> dict[str, float]:
        return {"loss": torch.cat(list(results)).mean().item()}

    def _forward(self, model: nn.Module, batch: Batch, rng: Randomness) -> tuple[Tensor, Batch]:
        """Each example's loss, and what led to it."""
        settings, lowres = self.design.diffusion, self.design.lowres
        images, small = real_images(batch["pixels"], self.design)
        condition: tuple[Tensor, ...] = ()
        if lowres and small is not None:
            level = lowres.max_noise * rng.uniform("level")
            noise = rng.normal("lowres", images.shape[1:], images.device)
            condition = upsampled, lowres_log_snr = lowres_condition(small, level, noise)
            if lowres.crop_size:
                images = _crop(images, lowres.crop_size, rng)
                condition = _crop(upsampled, lowres.crop_size, rng), lowres_log_snr
        time = rng.uniform("time")
        log_snr = send(diffusion.log_snr_at(time, settings.schedule, settings.shift), images.device)
        noise = rng.normal("noise", images.shape[1:], images.device)
        noisy = diffusion.add_noise(images, noise, log_snr)
        output = model(noisy, log_snr, batch["text"], batch["mask"], *condition)
        wanted = diffusion.target(images, noise, log_snr, settings.prediction)
        estimate = diffusion.estimate_images(output, noisy, log_snr, settings.prediction)
        outputs = {"images": images, "noisy": noisy, "log_snr": log_snr, "estimate": estimate}
        return diffusion.losses(output, wanted, log_snr, settings), outputs
