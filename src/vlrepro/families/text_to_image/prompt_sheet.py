"""The contact sheet of the `generate` stage."""

from itertools import islice

from PIL import Image

from vlrepro.families.text_to_image.pipeline import PromptPipeline
from vlrepro.families.text_to_image.requests import repeated_requests
from vlrepro.families.text_to_image.settings import GenerateSettings
from vlrepro.io.layout import SAMPLE_FIGURES
from vlrepro.plotting.figures import Tile, contact_sheet

SHEET = SAMPLE_FIGURES / "samples.png"


def prompt_sheet(pipeline: PromptPipeline, settings: GenerateSettings, first: int) -> Image.Image:
    """With every level of a cascade. Each prompt's seeds rise from the `first`."""
    placed = [(prompt, "params.yaml: generate.prompts") for prompt in settings.prompts]
    samples, cards = pipeline.sample(repeated_requests(placed, first, settings.count)), []
    for prompt in settings.prompts:
        pictures = [
            (f"{image.width} px, seed {seed}", image)
            for seed, sample in enumerate(islice(samples, settings.count), start=first)
            for image in sample.levels
        ]
        cards.append(Tile(prompt, pictures))
    sampling = pipeline.sampling
    title = f"Sampler {sampling.sampler}, steps {sampling.steps}, guidance {sampling.guidance}."
    return contact_sheet(cards, title)
