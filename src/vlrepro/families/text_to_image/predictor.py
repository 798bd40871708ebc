"""A trained cascade that answers prompts."""

from dataclasses import asdict
from pathlib import Path
from typing import Any

from PIL import Image

from vlrepro.config.params import validate
from vlrepro.config.schema import require
from vlrepro.data.resize import to_pixels
from vlrepro.data.text_encoder import TextEncoder
from vlrepro.engine.device import choose_device
from vlrepro.engine.weights import read_config
from vlrepro.families.text_to_image.cascade import Cascade
from vlrepro.families.text_to_image.prompting import PromptPipeline, PromptPredictor, Request
from vlrepro.families.text_to_image.sampling import Conditioning
from vlrepro.families.text_to_image.settings import SamplingSettings


class TextToImagePipeline(PromptPipeline):
    def __init__(self, folder: Path) -> None:
        config, device = read_config(folder), choose_device()
        self.cascade = Cascade.load(folder, config["unets"], device)
        self.encoder = TextEncoder.load(folder / "text_encoder", device)
        self.sampling = validate(SamplingSettings, config["sampling"], str(folder / "config.json"))

    def _with(self, sampling: Any, changes: dict[str, Any], place: str) -> SamplingSettings:
        side = max(design.image_size for design in self.cascade.designs.values())
        for key in ("width", "height"):
            require(
                changes.pop(key, side) == side,
                key,
                f"must be {side}: a cascade draws one size, and only a latent model others.",
            )
        changed = validate(SamplingSettings, asdict(sampling) | changes, place)
        changed.require_fit(self.cascade.designs)
        return changed

    def _sample_one(self, one: Request, sampling: SamplingSettings) -> list[Image.Image]:
        conditioning = Conditioning(*self.encoder.encode([one.prompt]), [one.seed])
        levels = self.cascade.sample(conditioning, sampling)
        return [Image.fromarray(to_pixels(level[0])) for level in levels]


class Predictor(PromptPredictor):
    def __init__(self, folder: Path) -> None:
        self._pipeline = TextToImagePipeline(folder)
