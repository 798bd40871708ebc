"""A trained latent model that answers prompts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image

from vlrepro.config.params import validate
from vlrepro.engine.device import choose_device, memory_advice
from vlrepro.families.text_to_image.editing import Canvas
from vlrepro.families.text_to_image.latent.buckets import bucket_shapes, nearest_shape
from vlrepro.families.text_to_image.latent.loading import load_denoiser
from vlrepro.families.text_to_image.latent.sampling import Start, sample
from vlrepro.families.text_to_image.latent.settings import BucketSettings, SamplingSettings
from vlrepro.families.text_to_image.pipeline import PromptPipeline
from vlrepro.families.text_to_image.prompting import PromptPredictor
from vlrepro.families.text_to_image.requests import Request
from vlrepro.pretrained.text_encoders import PipelineTextEncoder
from vlrepro.pretrained.vae import Vae


class LatentPipeline(PromptPipeline):
    encoder: PipelineTextEncoder

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        config, device, place = self.config, choose_device(), str(folder / "config.json")
        self.denoiser, self.vae = load_denoiser(folder, device), Vae.load(folder / "vae", device)
        self.encoder = PipelineTextEncoder.load(folder / "text_encoder", device)
        self.sampling = validate(SamplingSettings, config["sampling"], place)
        side = self.denoiser.design.image_size
        self._shapes = [(side, side)]
        if "buckets" in config:
            self._shapes = bucket_shapes(side, validate(BucketSettings, config["buckets"], place))
        self._empty = self.encoder.encode_exactly("")[0][0]

    def _with(self, sampling: Any, changes: dict[str, Any], place: str) -> SamplingSettings:
        changed = validate(SamplingSettings, asdict(sampling) | changes, place)
        self.denoiser.design.require_fit(changed)
        return changed

    def shape(self, sampling: Any, picture: Image.Image | None = None) -> tuple[int, int]:
        if picture and not (sampling.height or sampling.width):
            return nearest_shape(picture.height, picture.width, self._shapes)
        side = self.denoiser.design.image_size
        return sampling.height or side, sampling.width or side

    def _draw(self, one: Request, sampling: Any, canvas: Canvas | None) -> list[np.ndarray]:
        shape, start = self.denoiser.design.latent_shape(sampling), None
        with memory_advice("Lower the width or the height."):
            if canvas:
                mask = None if canvas.mask is None else torch.tensor(canvas.mask)[None, None]
                start = Start(self.vae.moments(canvas.pixels[None]), canvas.strength, mask)
                shape = start.moments.shape[2], start.moments.shape[3]
            caption = self.encoder.encode_exactly(one.prompt)
            other = self.encoder.encode_exactly(one.negative)[0][0] if one.negative else self._empty
            latents = sample(self.denoiser, caption, other, [one.seed], shape, sampling, start)
            return [self.vae.decode(latents)[0]]


class Predictor(PromptPredictor):
    _pipeline: LatentPipeline

    def __init__(self, folder: Path) -> None:
        self._pipeline = LatentPipeline(folder)
