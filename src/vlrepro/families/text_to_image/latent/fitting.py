"""Checks, from their configs, that a model's parts fit each other and the params."""

from collections.abc import Mapping
from typing import Any

from vlrepro.config.schema import SettingError, require
from vlrepro.errors import UserError, say
from vlrepro.families.text_to_image.latent.design import (
    PIPELINE_KEY,
    Design,
    design_of,
    published_design,
)
from vlrepro.families.text_to_image.latent.settings import Params
from vlrepro.pretrained.pipelines import CLIP, Published


def _check(params: Params, design: Design, vae: Mapping[str, Any], encoder: Published) -> None:
    text = encoder.config("text_encoder")
    kind, width = str(text.get("model_type")), _text_width(text)
    own = " Give it the same value as denoiser.model." * bool(params.denoiser.model)
    require(
        kind == CLIP if design.is_unet else "t5" in kind,
        "text_encoder.model",
        f"is a {kind} model, but this denoiser reads a {CLIP if design.is_unet else 'T5'}.{own}",
    )
    require(
        width == design.text_width,
        "text_encoder.model",
        f"has vectors of {width} numbers, but this denoiser reads {design.text_width}.{own}",
    )
    require(
        kind != CLIP or params.text_encoder.max_pieces == encoder.padded_length(),
        "text_encoder.max_pieces",
        f"must be {encoder.padded_length()}, to which Stable Diffusion pads a prompt.",
    )
    require(
        vae["latent_channels"] == design.network["in_channels"],
        "vae.model",
        f"has {vae['latent_channels']} latent channels, which this denoiser does not read.{own}",
    )
    design.require_side(params.vae.buckets.step, "vae.buckets.step")
    design.require_steps(params.preview.steps, "preview.steps")
    design.require_fit(params.sampling, "sampling.")


def _text_width(config: Mapping[str, Any]) -> int:
    return config.get("d_model") or config.get("hidden_size", 0)


def find_encoder(params: Params) -> Published:
    return Published.find(params.text_encoder.model, "params.yaml: text_encoder.model")


def fitting_design(params: Params) -> Design:
    vae = Published.find(params.vae.model, "params.yaml: vae.model").config("vae")
    encoder, kind = find_encoder(params), vae.get("_class_name")
    try:
        require(
            kind == "AutoencoderKL",
            "vae.model",
            "is no AutoencoderKL of diffusers. Name one, such as stabilityai/sd-vae-ft-mse.",
        )
        design = design_of(params, vae, _text_width(encoder.config("text_encoder")))
        _check(params, design, vae, encoder)
    except SettingError as error:
        raise UserError(f"params.yaml: {error}") from None
    return design


def warn_of_another_schedule(params: Params, design: Design) -> None:
    if (model := params.denoiser.model) is None:
        return
    if published_design(Published.find(model, PIPELINE_KEY)).schedule != design.schedule:
        say(
            f"Warning: params.yaml: {model} was trained with another diffusion.schedule or "
            "prediction, and must learn anew. If that is not meant, set both to null."
        )
