"""Samples the prompts in params for a contact sheet."""

from vlrepro.engine.device import claim_device
from vlrepro.errors import say
from vlrepro.families.text_to_image.latent.predictor import LatentPipeline
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.families.text_to_image.prompt_sheet import SHEET, prompt_sheet
from vlrepro.io.layout import MODELS
from vlrepro.plotting.figures import save_figure


def generate(params: Params) -> None:
    claim_device()
    save_figure(prompt_sheet(LatentPipeline(MODELS), params.generate, params.seed), SHEET)
    say(f"Wrote {SHEET}.")
