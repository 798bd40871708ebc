"""Refusals that later stages would give. It is better to hear of them before training."""

from pathlib import Path
from typing import Any

from vlrepro.data.encoded import check_before_encoding
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.settings import Params
from vlrepro.pretrained.hub import find_pretrained
from vlrepro.pretrained.text_encoders import LIMIT, TextEncoder

AFFECTS_RESULTS = False


def check_scoring(params: Any, encoder: TextEncoder, cut: list[int]) -> None:
    check_before_encoding(params, LIMIT, cut)
    evaluate, generate = params.evaluate, params.generate
    encoder.check_prompts((prompt, "params.yaml: generate.prompts") for prompt in generate.prompts)
    for key in ("dinov2", "clip"):
        if reference := getattr(evaluate, key):
            find_pretrained(reference, f"params.yaml: evaluate.{key}")
    if (weights := evaluate.inception_weights) and not Path(weights).expanduser().is_file():
        raise UserError(f"params.yaml: evaluate.inception_weights is {weights}, which is no file.")


def check_later_stages(params: Params, encoder: TextEncoder, cut: list[int]) -> None:
    check_scoring(params, encoder, cut)
    for name, unet in params.unets.items():
        key = f"params.yaml: unets.{name}"
        if unet.network.aids.alignment and (teacher := unet.network.aids.teacher):
            find_pretrained(teacher, f"{key}.network.aids.teacher")
        if unet.train.final_weights == "samples":
            find_pretrained(unet.selection.dinov2, f"{key}.selection.dinov2")
