"""A trained cascade, read from its folder, that answers prompts."""

from collections.abc import Iterable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.config.schema import require
from vlrepro.engine.device import choose_device
from vlrepro.engine.weights import load_weights, read_config
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.cascade.network import UNet, build_unet
from vlrepro.families.text_to_image.cascade.sampling import (
    Conditioning,
    InitImage,
    has_guided_step,
    require_guided,
    sample,
)
from vlrepro.families.text_to_image.cascade.settings import SamplingSettings, UNetConfig, for_unet
from vlrepro.families.text_to_image.editing import Canvas
from vlrepro.families.text_to_image.model import TextToImageModel
from vlrepro.families.text_to_image.predictor import PromptPredictor
from vlrepro.families.text_to_image.requests import Request
from vlrepro.nn.resize import to_pixels
from vlrepro.pretrained.text_encoders import load_prompt_encoder


class Predictor(PromptPredictor):
    inner: "CascadeModel"

    def __init__(self, folder: Path) -> None:
        self.inner = CascadeModel(folder)

    def _parts(self) -> dict[str, object]:
        return {**self.inner.cascade.unets, "text_encoder": self.inner.encoder}


class CascadeModel(TextToImageModel[SamplingSettings]):
    """The U-Nets with their text encoder and their sampling settings."""

    @torch.inference_mode(False)  # a caller may have it on, and inpainting needs gradients
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        device, place = choose_device(), str(folder / "config.json")
        self.cascade = Cascade.load(folder, self.config["unets"], device)
        self.encoder = load_prompt_encoder(folder / "text_encoder", device)
        self.sampling = validate(SamplingSettings, self.config["sampling"], place)
        if any(config.network.sketch_width for config in self.cascade.configs.values()):
            self.strength = 0.3  # with a sketch, it trusts the caption far more than the image

    def shape(
        self, sampling: SamplingSettings, image: Image.Image | None = None
    ) -> tuple[int, int]:
        side = max(config.image_size for config in self.cascade.configs.values())
        return side, side

    def row_settings(self, sampling: SamplingSettings) -> dict[str, Any]:
        """Give a value for each U-Net, so that a column of recipes has one type."""
        return {
            key: [for_unet(value, index) for index in range(len(self.cascade.unets))]
            for key, value in super().row_settings(sampling).items()
        }

    def _apply_changes(
        self, sampling: SamplingSettings, changes: dict[str, Any], place: str
    ) -> SamplingSettings:
        side, _ = self.shape(sampling)
        for key in ("width", "height"):
            require(
                changes.pop(key, side) == side,
                key,
                f"must be {side}: a cascade draws one size, and only a latent model others.",
            )
        changed = validate(SamplingSettings, asdict(sampling) | changes, place)
        changed.require_fit(self.cascade.configs)
        return changed

    def _check_guidance(
        self, request: Request, sampling: SamplingSettings, strength: float
    ) -> None:
        """Also refuse guidance for a weak edit, whose steps all miss the `guidance_interval`."""
        super()._check_guidance(request, sampling, strength)
        for index, config in enumerate(self.cascade.configs.values()):
            require_guided(config, sampling, index, request.place)
            weight = for_unet(sampling.guidance, index)
            is_changed = weight != for_unet(self.sampling.guidance, index)
            is_asked_for = weight != 1 and (request.negative or is_changed)
            if is_asked_for and not has_guided_step(config, sampling, index, strength):
                raise UserError(
                    f"{request.place}: at a strength of {strength:g} no step lies in the model's "
                    "guidance_interval, so guidance and a negative prompt would do nothing. Raise "
                    "the strength, or leave them out."
                )

    @torch.inference_mode(False)
    def _sample_levels(
        self, request: Request, sampling: SamplingSettings, canvas: Canvas | None
    ) -> list[np.ndarray]:
        negative = self.encoder.encode([request.negative]) if request.negative else None
        text, mask = self.encoder.encode([request.prompt])
        conditioning = Conditioning(text, mask, [request.seed], negative)
        init = InitImage.of(canvas.pixels, canvas.strength, canvas.mask) if canvas else None
        return [to_pixels(level[0]) for level in self.cascade.sample(conditioning, sampling, init)]


@dataclass(frozen=True)
class Cascade:
    """Trained U-Nets by name, smallest first, each of which is conditioned on the one before."""

    configs: dict[str, UNetConfig]
    unets: dict[str, UNet]

    @classmethod
    def load(cls, folder: Path, names: Iterable[str], device: torch.device) -> Self:
        """Load these U-Nets of a model's folder, frozen."""
        configs, unets = {}, {}
        for name in names:
            part = folder / "unets" / name
            stored = read_config(part)
            configs[name] = validate(UNetConfig, stored.get("design"), str(part / "config.json"))
            with torch.random.fork_rng(devices=[]):  # a caller's random numbers stay as they were
                unet = build_unet(configs[name], stored["text_width"])
            load_weights(unet, part)
            unets[name] = unet.to(device).eval().requires_grad_(False)
        return cls(configs, unets)

    def sample(
        self, conditioning: Conditioning, sampling: SamplingSettings, init: InitImage | None = None
    ) -> list[Tensor]:
        """Return each U-Net's images (B, 3, H, W) in [-1, 1], smallest first."""
        levels: list[Tensor] = []
        for index, (name, config) in enumerate(self.configs.items()):
            images = sample(
                self.unets[name],
                config,
                conditioning,
                sampling,
                index=index,
                small=levels[-1] if levels else None,
                init=init.resized(config.image_size) if init else None,
            )
            levels.append(images)
        return levels
