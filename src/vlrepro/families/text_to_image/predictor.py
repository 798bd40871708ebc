"""A trained cascade that answers prompts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vlrepro.config.params import validate
from vlrepro.config.schema import require
from vlrepro.engine.device import choose_device
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.cascade_model import Cascade
from vlrepro.families.text_to_image.editing import Canvas
from vlrepro.families.text_to_image.pipeline import PromptPipeline
from vlrepro.families.text_to_image.prompting import PromptPredictor
from vlrepro.families.text_to_image.requests import Request
from vlrepro.families.text_to_image.sampling import Conditioning, has_guided_step, require_guided
from vlrepro.families.text_to_image.settings import SamplingSettings, for_unet
from vlrepro.families.text_to_image.start import Start
from vlrepro.nn.resize import to_pixels
from vlrepro.pretrained.text_encoders import load_prompt_encoder


class TextToImagePipeline(PromptPipeline):
    @torch.inference_mode(False)
    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config, device = self.config, choose_device()
        self.cascade = Cascade.load(folder, config["unets"], device)
        self.encoder = load_prompt_encoder(folder / "text_encoder", device)
        self.sampling = validate(SamplingSettings, config["sampling"], str(folder / "config.json"))
        if any(design.network.sketch_width for design in self.cascade.designs.values()):
            self.strength = 0.3  # with a sketch, it trusts the caption far more than the picture

    def _with(self, sampling: Any, changes: dict[str, Any], place: str) -> SamplingSettings:
        side, _ = self.shape(sampling)
        for key in ("width", "height"):
            require(
                changes.pop(key, side) == side,
                key,
                f"must be {side}: a cascade draws one size, and only a latent model others.",
            )
        changed = validate(SamplingSettings, asdict(sampling) | changes, place)
        changed.require_fit(self.cascade.designs)
        return changed

    def _check_guidance(self, one: Request, sampling: SamplingSettings, strength: float) -> None:
        """A weak edit takes only the last steps, which a `guidance_interval` leaves unguided."""
        super()._check_guidance(one, sampling, strength)
        for index, design in enumerate(self.cascade.designs.values()):
            require_guided(design, sampling, index, one.place)
            weight, usual = (for_unet(each.guidance, index) for each in (sampling, self.sampling))
            is_asked_for = weight != 1 and (one.negative or weight != usual)
            if is_asked_for and not has_guided_step(design, sampling, index, strength):
                raise UserError(
                    f"{one.place}: at a strength of {strength:g} no step lies in the model's "
                    "guidance_interval, so guidance and a negative prompt would do nothing. Raise "
                    "the strength, or leave them out."
                )

    def settings(self, sampling: SamplingSettings) -> dict[str, Any]:
        """Always lists, so that a column of them has one type."""
        levels, given = range(len(self.cascade.unets)), super().settings(sampling)
        return {key: [for_unet(value, n) for n in levels] for key, value in given.items()}

    def shape(self, sampling: Any, picture: Image.Image | None = None) -> tuple[int, int]:
        side = max(design.image_size for design in self.cascade.designs.values())
        return side, side

    @torch.inference_mode(False)  # which a caller may have on, and inpainting needs gradients
    def _draw(self, one: Request, sampling: Any, canvas: Canvas | None) -> list[np.ndarray]:
        negative = self.encoder.encode([one.negative]) if one.negative else None
        conditioning = Conditioning(*self.encoder.encode([one.prompt]), [one.seed], negative)
        start = Start.of(canvas.pixels, canvas.strength, canvas.mask) if canvas else None
        return [to_pixels(level[0]) for level in self.cascade.sample(conditioning, sampling, start)]


class Predictor(PromptPredictor):
    def __init__(self, folder: Path) -> None:
        self._pipeline = TextToImagePipeline(folder)
