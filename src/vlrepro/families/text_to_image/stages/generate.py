"""Samples the prompts in params for a contact sheet that shows every level of the cascade."""

from vlrepro.engine.device import claim_device
from vlrepro.errors import say
from vlrepro.families.text_to_image.predictor import TextToImagePipeline
from vlrepro.families.text_to_image.prompt_sheet import SHEET, prompt_sheet
from vlrepro.families.text_to_image.settings import Params
from vlrepro.io.layout import MODELS
from vlrepro.plotting.figures import save_figure


def generate(params: Params) -> None:
    claim_device()
    save_figure(prompt_sheet(TextToImagePipeline(MODELS), params.generate, params.seed), SHEET)
    say(f"Wrote {SHEET}.")
