"""All that it takes to rebuild a denoiser and sample from it, worked out from configs alone."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from vlrepro.config.schema import Settings, require
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.latent.settings import (
    LoraSettings,
    Params,
    SamplingSettings,
    TransformerShape,
)
from vlrepro.pretrained.pipelines import (
    DENOISERS,
    PIXART,
    STABLE_DIFFUSION,
    Published,
    vae_factor,
)

PIPELINE_KEY = "params.yaml: denoiser.model"
_PREDICTIONS = {"epsilon": "epsilon", "v": "v_prediction", "x": "sample"}  # in diffusers' words
_SCHEDULES: dict[str, dict[str, Any]] = {
    "linear": {"beta_schedule": "linear", "beta_start": 0.0001, "beta_end": 0.02},
    "scaled_linear": {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
    "cosine": {"beta_schedule": "squaredcos_cap_v2"},
}
_USUAL: dict[str, Any] = {
    **_SCHEDULES["linear"],
    "num_train_timesteps": 1000,
    "trained_betas": None,
    "rescale_betas_zero_snr": False,
    "prediction_type": "epsilon",
}


@dataclass(frozen=True)
class Design(Settings):
    pipeline: str  # diffusers' class for it
    network: dict[str, Any]  # and its config of the denoiser
    schedule: dict[str, Any]  # and what any of its schedulers needs to know of the training
    lora: LoraSettings | None
    image_size: int
    vae_factor: int  # pixels to a latent, along each side

    @property
    def is_unet(self) -> bool:
        return self.pipeline == STABLE_DIFFUSION

    @property
    def part(self) -> str:
        return DENOISERS[self.pipeline]

    @property
    def stride(self) -> int:
        """Of the sides that it can draw, in pixels. diffusers takes only multiples of 8."""
        return max(self.vae_factor * (1 if self.is_unet else self.network["patch_size"]), 8)

    @property
    def text_width(self) -> int:
        return self.network.get("caption_channels") or self.network["cross_attention_dim"]

    def latent_shape(self, sampling: SamplingSettings) -> tuple[int, int]:
        height, width = (side or self.image_size for side in (sampling.height, sampling.width))
        return height // self.vae_factor, width // self.vae_factor

    def require_side(self, side: int | None, key: str) -> None:
        stride, side = self.stride, side or self.stride
        near = f"{max(side // stride, 1) * stride} or {(max(side // stride, 1) + 1) * stride}"
        require(
            side % stride == 0,
            key,
            f"is {side}, but this model needs a multiple of {stride}. Use {near}.",
        )

    def require_steps(self, steps: int, key: str) -> None:
        most = self.schedule["num_train_timesteps"] - 1
        require(steps <= most, key, f"must be at most {most}, for the model's noise schedule.")

    def require_fit(self, sampling: SamplingSettings, prefix: str = "") -> None:
        self.require_side(sampling.width, prefix + "width")
        self.require_side(sampling.height, prefix + "height")
        self.require_steps(sampling.steps, prefix + "steps")


def published_design(pipeline: Published) -> Design:
    part = DENOISERS[pipeline.kind]
    network, scheduler, vae = map(pipeline.config, (part, "scheduler", "vae"))
    schedule = {key: scheduler.get(key, usual) for key, usual in _USUAL.items()}
    is_flow = scheduler.get("use_flow_sigmas") or "beta_schedule" not in scheduler
    faults = {
        f"a {vae.get('_class_name')} as its VAE": vae.get("_class_name") != "AutoencoderKL",
        f"a {scheduler.get('_class_name')} that has no usual schedule of betas": is_flow
        or schedule["beta_schedule"] not in (each["beta_schedule"] for each in _SCHEDULES.values()),
        f"the prediction type {schedule['prediction_type']}": schedule["prediction_type"]
        not in _PREDICTIONS.values(),
        "a denoiser without one sample_size": not isinstance(network.get("sample_size"), int),
        "a denoiser with further inputs, as for inpainting": network.get("in_channels")
        != vae.get("latent_channels")
        or any(map(network.get, ("time_cond_proj_dim", "addition_embed_type", "class_embed_type"))),
    }
    if fault := next((fault for fault, holds in faults.items() if holds), None):
        raise UserError(
            f"{pipeline.key} is {pipeline.name}, which has {fault}. Name a plain text-to-image "
            "pipeline of PixArt, or of Stable Diffusion 1 or 2."
        )
    needed = "in_channels", "cross_attention_dim", *["patch_size"] * (part == "transformer")
    network = {key: network[key] for key in (*network, *needed) if not key.startswith("_")}
    side = network["sample_size"] * vae_factor(vae)
    return Design(pipeline.kind, network, schedule, None, side, vae_factor(vae))


def _new_transformer(
    shape: TransformerShape, side: int, channels: int, text_width: int
) -> dict[str, Any]:
    return {
        "sample_size": side,
        "patch_size": shape.patch_size,
        "num_layers": shape.layers,
        "num_attention_heads": shape.heads,
        "attention_head_dim": shape.width // shape.heads,
        "cross_attention_dim": shape.width,
        "caption_channels": text_width,
        "in_channels": channels,
        "out_channels": channels,  # no sampler here reads a learned variance
        "interpolation_scale": 1,
        "use_additional_conditions": False,
    }


def design_of(params: Params, vae: Mapping[str, Any], text_width: int) -> Design:
    """`vae` is that network's config."""
    settings, side, factor = params.denoiser, params.data.image_size, vae_factor(vae)
    if settings.network:
        network = _new_transformer(
            settings.network, side // factor, vae["latent_channels"], text_width
        )
        kind, schedule = PIXART, dict(_USUAL)
    else:
        theirs = published_design(Published.find(settings.model or "", PIPELINE_KEY))
        kind, network, schedule = theirs.pipeline, theirs.network, theirs.schedule
    prediction = schedule["prediction_type"]
    if params.diffusion.schedule:
        schedule = _USUAL | _SCHEDULES[params.diffusion.schedule]
    schedule["prediction_type"] = _PREDICTIONS.get(params.diffusion.prediction or "", prediction)
    return Design(kind, network, schedule, settings.lora, side, factor)
