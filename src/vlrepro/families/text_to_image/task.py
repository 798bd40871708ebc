"""The denoising objective of one U-Net."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from vlrepro.engine.device import send
from vlrepro.engine.randomness import Randomness
from vlrepro.engine.task import Batch, Loss
from vlrepro.errors import UserError
from vlrepro.families.text_to_image import diffusion
from vlrepro.families.text_to_image.lowres import lowres_condition
from vlrepro.families.text_to_image.settings import Denoising
from vlrepro.families.text_to_image.teacher import Teacher
from vlrepro.families.text_to_image.unet import Outputs, as_outputs
from vlrepro.nn.resize import resize, to_unit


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


class _Pass(NamedTuple):
    time: Tensor  # (B,), on the CPU
    log_snr: Tensor
    images: Tensor
    noisy: Tensor
    wanted: Tensor
    outputs: Outputs


@dataclass(frozen=True)
class DenoisingTask:
    """Batches hold `pixels` (B, H, W, 3) uint8, `text` (B, L, D) and `mask` (B, L)."""

    design: Denoising
    teacher: Teacher | None = None  # for alignment

    def loss(self, model: nn.Module, batch: Batch, rng: Randomness) -> Loss:
        settings = self.design.diffusion
        kept = rng.uniform("drop") >= settings.caption_drop
        mask = batch["mask"] & send(kept[:, None], batch["mask"].device)
        done = self._forward(model, {**batch, "mask": mask}, rng)
        prediction, noisy, log_snr = done.outputs.prediction, done.noisy, done.log_snr
        estimate = diffusion.estimate_images(prediction, noisy, log_snr, settings.prediction)
        total = denoising = self._losses(prediction, done).sum()
        parts: dict[str, Tensor] = {}
        for name, weight, losses in self._aids(model, done):
            parts |= {"denoising": denoising, name: losses.sum()}
            total = total + weight * parts[name]
        outputs = {"images": done.images, "noisy": noisy, "log_snr": log_snr, "estimate": estimate}
        return Loss(total, len(mask), parts, outputs)

    def validation_step(self, model: nn.Module, batch: Batch, rng: Randomness) -> Tensor:
        """Without the aids, so that runs compare."""
        done = self._forward(model, batch, rng)
        return self._losses(done.outputs.prediction, done).cpu()

    def score(self, results: Sequence[Tensor]) -> dict[str, float]:
        return {"loss": torch.cat(list(results)).mean().item()}

    def _losses(self, prediction: Tensor, done: _Pass) -> Tensor:
        return diffusion.losses(prediction, done.wanted, done.log_snr, self.design.diffusion)

    def _aids(self, model: Any, done: _Pass) -> Iterator[tuple[str, float, Tensor]]:
        aids, (_, early, deepest) = self.design.network.aids, done.outputs
        if (aids.early_head and early is None) or (aids.alignment and deepest is None):
            raise UserError(
                "params.yaml: network.custom's network returned only its prediction. Return all "
                "the U-Net's `Outputs`, or set network.aids.early_head and alignment to 0."
            )
        if early is not None:
            yield "early_head", aids.early_head, self._losses(early, done)
        if self.teacher is not None and deepest is not None:
            # The teacher costs as much as a small U-Net, so half of the examples count double.
            noisier = send((done.time >= 0.5).nonzero()[:, 0], deepest.device)
            projected = model.projector(deepest[noisier])
            losses = self.teacher.misalignment(projected, done.images[noisier])
            yield "alignment", aids.alignment, 2 * losses

    def _forward(self, model: nn.Module, batch: Batch, rng: Randomness) -> _Pass:
        settings, lowres = self.design.diffusion, self.design.lowres
        images, small = real_images(batch["pixels"], self.design)
        condition: tuple[Tensor, ...] = ()
        if lowres and small is not None:
            level = lowres.max_noise * rng.uniform("level")
            noise = rng.normal("lowres", images.shape[1:], images.device)
            condition = upsampled, lowres_log_snr = lowres_condition(small, level, noise)
            if side := self.design.crop_side:
                images = _crop(images, side, rng)
                condition = _crop(upsampled, side, rng), lowres_log_snr
        time = rng.uniform("time")
        log_snr = send(diffusion.log_snr_at(time, settings.schedule, settings.shift), images.device)
        noise = rng.normal("noise", images.shape[1:], images.device)
        noisy = diffusion.add_noise(images, noise, log_snr)
        outputs = as_outputs(model(noisy, log_snr, batch["text"], batch["mask"], *condition))
        wanted = diffusion.target(images, noise, log_snr, settings.prediction, settings.overshoot)
        return _Pass(time, log_snr, images, noisy, wanted, outputs)
