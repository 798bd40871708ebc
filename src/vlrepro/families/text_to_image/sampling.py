"""Samples images from one U-Net, with classifier-free (CFG) and internal guidance."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from vlrepro.engine.precision import inference
from vlrepro.engine.randomness import Randomness
from vlrepro.errors import UserError
from vlrepro.families.text_to_image import samplers
from vlrepro.families.text_to_image.diffusion import add_noise, estimate_images, sampling_levels
from vlrepro.families.text_to_image.lowres import lowres_condition
from vlrepro.families.text_to_image.settings import Denoising, SamplingSettings, for_unet
from vlrepro.families.text_to_image.start import Start, agreeing
from vlrepro.families.text_to_image.unet import Outputs, as_outputs


@dataclass(frozen=True)
class Conditioning:
    text: Tensor  # (B, L, D)
    mask: Tensor  # (B, L)
    seeds: Sequence[int]  # (B,): all of an image's noise comes from its own seed
    negative: tuple[Tensor, Tensor] | None = None  # text and mask, for CFG in place of no caption


def _conditioned(
    model: Any, text: Tensor, mask: Tensor, lowres: Sequence[Tensor], *, is_dropped: bool = False
) -> Callable[[Tensor, Tensor], Outputs]:
    """The U-Net reads a caption once for all steps. A user's own `forward` is called as it is."""
    if "denoise" in vars(next(kind for kind in type(model).__mro__ if "forward" in vars(kind))):
        caption = model.read(text[:, :0], mask[:, :0]) if is_dropped else model.read(text, mask)
        return lambda noisy, log_snr: as_outputs(model.denoise(noisy, log_snr, caption, *lowres))
    mask = torch.zeros_like(mask) if is_dropped else mask
    return lambda noisy, log_snr: as_outputs(model(noisy, log_snr, text, mask, *lowres))


def while_training(design: Denoising, steps: int, guidance: float) -> SamplingSettings:
    lowres_noise = design.lowres.max_noise / 2 if design.lowres else 0
    return SamplingSettings(
        sampler="dpmpp",
        steps=steps,
        guidance=guidance,
        threshold_percentile=None,
        lowres_noise=lowres_noise,
        internal_guidance=1.0,
        last_log_snr=None,
        guidance_interval=None,
    )


def has_guided_step(
    design: Denoising, sampling: SamplingSettings, index: int, strength: float = 1
) -> bool:
    if sampling.guidance_interval is None:
        return True
    steps = for_unet(sampling.steps, index)
    levels = sampling_levels(steps, design.diffusion, sampling.last_log_snr, strength)
    return any(map(sampling.guides_at, levels))


def require_guided(design: Denoising, sampling: SamplingSettings, index: int, place: str) -> None:
    """Refuses steps so few that they all miss the interval in which guidance applies."""
    weights = for_unet(sampling.guidance, index), for_unet(sampling.internal_guidance, index)
    if weights != (1, 1) and not has_guided_step(design, sampling, index):
        raise UserError(
            f"{place}: none of the {for_unet(sampling.steps, index)} steps at {design.image_size} "
            "px lies in the guidance_interval, so nothing would be guided. Take more steps, or "
            "widen the interval in params.yaml and run `dvc repro`."
        )


@inference()
def sample(
    unet: nn.Module,
    design: Denoising,
    conditioning: Conditioning,
    sampling: SamplingSettings,
    *,
    index: int = 0,
    small: Tensor | None = None,
    start: Start | None = None,
) -> Tensor:
    """(B, 3, H, W) in [-1, 1]. `index` is the U-Net's level; `small` is for super-resolution."""
    require_guided(design, sampling, index, "params.yaml")
    device = next(unet.parameters()).device
    rng = Randomness.of(conditioning.seeds, "sample", design.image_size)

    def noise(name: object) -> Tensor:
        # Drawn on the CPU, so that a seed means the same picture on every device.
        return rng.normal(str(name), (3, design.image_size, design.image_size)).to(device)

    text, mask = conditioning.text.to(device), conditioning.mask.to(device)
    lowres: tuple[Tensor, ...] = ()
    if small is not None:
        small, level = small.to(device), torch.full((len(text),), sampling.lowres_noise)
        lowres = lowres_condition(small, level, noise("lowres"))
    steps, guidance = for_unet(sampling.steps, index), for_unet(sampling.guidance, index)
    internal = for_unet(sampling.internal_guidance, index)
    start = start and start.to(device)
    strength, first = start.strength if start else 1, noise("start")
    levels = sampling_levels(steps, design.diffusion, sampling.last_log_snr, strength)
    if start and strength < 1:
        first = add_noise(start.images, first, torch.tensor(levels[:1], device=device))
    with_caption = _conditioned(unet, text, mask, lowres)
    no_caption = None
    if guidance != 1:
        other, other_mask = (part.to(device) for part in conditioning.negative or (text, mask))
        is_dropped = conditioning.negative is None
        no_caption = _conditioned(unet, other, other_mask, lowres, is_dropped=is_dropped)

    def estimated(noisy: Tensor, level: float) -> Tensor:
        log_snr = torch.full((len(noisy),), level, device=device)
        plain, early, _ = with_caption(noisy, log_snr)
        output, is_guided = plain, sampling.guides_at(level)
        if is_guided and no_caption is not None:
            # Guiding any of ε, v and x is the same, since each is linear in the others.
            output = torch.lerp(no_caption(noisy, log_snr).prediction, plain, guidance)
        if is_guided and early is not None and internal != 1:
            output = output + (internal - 1) * (plain - early)
        estimate = estimate_images(output, noisy, log_snr, design.diffusion.prediction)
        return samplers.threshold(estimate, sampling.threshold_percentile)

    def inpainted(start: Start, noisy: Tensor, level: float) -> Tensor:
        if small is None:
            return start.kept_in(start.guided(partial(estimated, level=level), noisy))
        estimate = estimated(noisy, level)
        # The last step is left free to clean up the smaller image's mottling.
        return start.kept_in(agreeing(estimate, small) if level < levels[-1] else estimate)

    denoise: Any = partial(inpainted, start) if start and start.is_kept.any() else estimated
    if sampling.sampler == "ancestral":
        return samplers.ancestral(denoise, first, levels, noise)
    solve = samplers.ddim if sampling.sampler == "ddim" else samplers.dpmpp
    return solve(denoise, first, levels)
