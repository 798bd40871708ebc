"""A trained latent model, read from its folder, that answers prompts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor

from vlrepro.config.params import validate
from vlrepro.engine.device import choose_device, memory_advice
from vlrepro.families.text_to_image.editing import Canvas
from vlrepro.families.text_to_image.latent.buckets import bucket_shapes, nearest_shape
from vlrepro.families.text_to_image.latent.denoiser_config import require_sampling_fits
from vlrepro.families.text_to_image.latent.network import load_denoiser
from vlrepro.families.text_to_image.latent.sampling import InitLatents, latent_shape, sample
from vlrepro.families.text_to_image.latent.settings import BucketSettings, SamplingSettings
from vlrepro.families.text_to_image.model import TextToImageModel
from vlrepro.families.text_to_image.predictor import PromptPredictor
from vlrepro.families.text_to_image.requests import Request
from vlrepro.pretrained.text_encoders import PipelineTextEncoder
from vlrepro.pretrained.vae import Vae


class Predictor(PromptPredictor):
    inner: "LatentModel"

    def __init__(self, folder: Path) -> None:
        self.inner = LatentModel(folder)

    def _parts(self) -> dict[str, object]:
        inner = self.inner
        return {"denoiser": inner.denoiser, "vae": inner.vae, "text_encoder": inner.encoder}


class LatentModel(TextToImageModel[SamplingSettings]):
    """The denoiser with its VAE, its text encoder and its sampling settings."""

    encoder: PipelineTextEncoder

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        device, place = choose_device(), str(folder / "config.json")
        self.denoiser = load_denoiser(folder, device)
        self.vae = Vae.load(folder / "vae", device)
        self.encoder = PipelineTextEncoder.load(folder / "text_encoder", device)
        self.sampling = validate(SamplingSettings, self.config["sampling"], place)
        self._side = self.denoiser.config.image_size
        self._buckets = [(self._side, self._side)]
        if "buckets" in self.config:
            settings = validate(BucketSettings, self.config["buckets"], place)
            self._buckets = bucket_shapes(self._side, settings)
        self._empty = self._embed("")

    def shape(
        self, sampling: SamplingSettings, image: Image.Image | None = None
    ) -> tuple[int, int]:
        """Return the size that is asked for, or else an edited image's bucket, or the square."""
        if image and not (sampling.height or sampling.width):
            return nearest_shape(image.height, image.width, self._buckets)
        return sampling.height or self._side, sampling.width or self._side

    def _apply_changes(
        self, sampling: SamplingSettings, changes: dict[str, Any], place: str
    ) -> SamplingSettings:
        changed = validate(SamplingSettings, asdict(sampling) | changes, place)
        require_sampling_fits(self.denoiser.config, changed)
        return changed

    def _sample_levels(
        self, request: Request, sampling: SamplingSettings, canvas: Canvas | None
    ) -> list[np.ndarray]:
        shape = latent_shape(self.denoiser.config, sampling)
        init = None
        with memory_advice("Lower the width or the height."):
            if canvas:
                mask = None if canvas.mask is None else torch.tensor(canvas.mask)[None, None]
                init = InitLatents(self.vae.moments(canvas.pixels[None]), canvas.strength, mask)
                shape = init.moments.shape[2], init.moments.shape[3]
            caption = self.encoder.encode_exactly(request.prompt)
            negative = self._embed(request.negative) if request.negative else self._empty
            latents = sample(
                self.denoiser, caption, negative, [request.seed], shape, sampling, init
            )
            return [self.vae.decode(latents)[0]]

    def _embed(self, prompt: str) -> Tensor:
        """Return one prompt's embedding (E, D), without its mask."""
        text, _ = self.encoder.encode_exactly(prompt)
        return text[0]
