"""Samples the prompts in params for a contact sheet that shows every level of the cascade."""

from itertools import islice

from vlrepro.engine.device import claim_device
from vlrepro.errors import say
from vlrepro.families.text_to_image.predictor import TextToImagePipeline, repeated_requests
from vlrepro.families.text_to_image.settings import Params
from vlrepro.io.layout import MODELS, SAMPLE_FIGURES
from vlrepro.plotting.figures import Card, contact_sheet, save_figure

SHEET = SAMPLE_FIGURES / "samples.png"


def generate(params: Params) -> None:
    claim_device()
    prompts, count = params.generate.prompts, params.generate.count
    placed = [(prompt, "params.yaml: generate.prompts") for prompt in prompts]
    samples = TextToImagePipeline(MODELS).sample(repeated_requests(placed, params.seed, count))
    cards = []
    for prompt in prompts:
        pictures = [
            (f"{image.width} px, seed {seed}", image)
            for seed, levels in enumerate(islice(samples, count), start=params.seed)
            for image in levels
        ]
        cards.append(Card(prompt, pictures))
    sampling = params.sampling
    title = f"Sampler {sampling.sampler}, steps {sampling.steps}, guidance {sampling.guidance}."
    save_figure(contact_sheet(cards, title), SHEET)
    say(f"Wrote {SHEET}.")
