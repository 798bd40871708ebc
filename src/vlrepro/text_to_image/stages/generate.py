"""Draws the prompts in params as a contact sheet that shows every level of the cascade."""

from itertools import islice

from vlrepro.engine.device import claim_device
from vlrepro.errors import say
from vlrepro.figures import Card, contact_sheet, save_figure
from vlrepro.params import read_params
from vlrepro.publishing import publish
from vlrepro.stages import MODELS, SAMPLE_FIGURES
from vlrepro.stopping import run_stage
from vlrepro.text_to_image.predictor import Painter, repeated_orders
from vlrepro.text_to_image.settings import FAMILY, Params
from vlrepro.tracking.runs import track

SHEET = SAMPLE_FIGURES / "samples.png"


def main() -> None:
    params = read_params(Params)
    claim_device()
    prompts, count = params.generate.prompts, params.generate.count
    with track(FAMILY, "generate", params, "seed", "sampling", "generate") as run:
        placed = [(prompt, "params.yaml: generate.prompts") for prompt in prompts]
        painted = Painter(MODELS).paint(repeated_orders(placed, params.seed, count))
        cards = []
        for prompt in prompts:
            pictures = [
                (f"{image.width} px, seed {seed}", image)
                for seed, levels in enumerate(islice(painted, count), start=params.seed)
                for image in levels
            ]
            cards.append(Card(prompt, pictures))
        sampling = params.sampling
        title = f"Sampler {sampling.sampler}, steps {sampling.steps}, guidance {sampling.guidance}."
        save_figure(contact_sheet(cards, title), SHEET)
        say(f"Wrote {SHEET}.")
        publish(run, SHEET, networks=params.cascade)


if __name__ == "__main__":
    run_stage(main)
