"""A trained latent model that answers prompts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.config.params import validate
from vlrepro.engine.device import choose_device, memory_advice
from vlrepro.engine.weights import read_config
from vlrepro.families.text_to_image.latent.loading import load_denoiser
from vlrepro.families.text_to_image.latent.sampling import sample
from vlrepro.families.text_to_image.latent.settings import SamplingSettings
from vlrepro.families.text_to_image.latent.text_encoder import PipelineTextEncoder
from vlrepro.families.text_to_image.latent.vae import Vae
from vlrepro.families.text_to_image.prompting import PromptPipeline, PromptPredictor, Request


class LatentPipeline(PromptPipeline):
    encoder: PipelineTextEncoder

    def __init__(self, folder: Path) -> None:
        config, device = read_config(folder), choose_device()
        self.denoiser, self.vae = load_denoiser(folder, device), Vae.load(folder / "vae", device)
        self.encoder = PipelineTextEncoder.load(folder / "text_encoder", device)
        self.sampling = validate(SamplingSettings, config["sampling"], str(folder / "config.json"))
        self._empty = self.encoder.encode_exactly("")[0][0]

    def _with(self, sampling: Any, changes: dict[str, Any], place: str) -> SamplingSettings:
        changed = validate(SamplingSettings, asdict(sampling) | changes, place)
        self.denoiser.design.require_fit(changed)
        return changed

    def _sample_one(self, one: Request, sampling: SamplingSettings) -> list[Image.Image]:
        shape = self.denoiser.design.latent_shape(sampling)
        with memory_advice("Lower the width or the height."):
            caption = self.encoder.encode_exactly(one.prompt)
            latents = sample(self.denoiser, caption, self._empty, [one.seed], shape, sampling)
            return [Image.fromarray(self.vae.decode(latents)[0])]


class Predictor(PromptPredictor):
    _pipeline: LatentPipeline

    def __init__(self, folder: Path) -> None:
        self._pipeline = LatentPipeline(folder)
