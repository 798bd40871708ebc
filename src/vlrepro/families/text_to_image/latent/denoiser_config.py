"""Works out a denoiser's config from params and published configs, and checks that its parts fit.

Nothing here needs weights or torch, so `init` and the first stage can refuse a mistake at once.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from vlrepro.config.schema import SettingError, Settings, require
from vlrepro.errors import UserError, say
from vlrepro.families.text_to_image.latent.settings import (
    DiffusionSettings,
    LoraSettings,
    Params,
    SamplingSettings,
    TransformerShape,
)
from vlrepro.families.text_to_image.settings import Prediction
from vlrepro.pretrained.pipelines import (
    CLIP,
    DENOISERS,
    PIXART,
    STABLE_DIFFUSION,
    Published,
    vae_factor,
)

PIPELINE_KEY = "params.yaml: denoiser.model"
# What diffusers calls each prediction of a variance-preserving process.
_PREDICTIONS: dict[Prediction, str] = {"epsilon": "epsilon", "v": "v_prediction", "x": "sample"}
_FLOW_PREDICTION = "flow_prediction"
_SCHEDULES: dict[str, dict[str, Any]] = {
    "linear": {"beta_schedule": "linear", "beta_start": 0.0001, "beta_end": 0.02},
    "scaled_linear": {"beta_schedule": "scaled_linear", "beta_start": 0.00085, "beta_end": 0.012},
    "cosine": {"beta_schedule": "squaredcos_cap_v2"},
}
_DEFAULT_SCHEDULE: dict[str, Any] = {
    **_SCHEDULES["linear"],
    "num_train_timesteps": 1000,
    "trained_betas": None,
    "rescale_betas_zero_snr": False,
    "prediction_type": "epsilon",
}
# The keys of a denoiser's config that give it inputs beside the latents, the time and the text.
_FURTHER_INPUTS = "time_cond_proj_dim", "addition_embed_type", "class_embed_type"


@dataclass(frozen=True)
class DenoiserConfig(Settings):
    """All that it takes to rebuild a trained denoiser and sample from it."""

    pipeline: str  # the name of diffusers' class for the pipeline
    network: dict[str, Any]  # diffusers' config of the denoiser
    schedule: dict[str, Any]  # what any of diffusers' schedulers needs to know of the training
    lora: LoraSettings | None
    image_size: int
    vae_factor: int  # pixels to a latent, along each side

    @property
    def is_unet(self) -> bool:
        return self.pipeline == STABLE_DIFFUSION

    @property
    def is_flow(self) -> bool:
        return self.schedule["prediction_type"] == _FLOW_PREDICTION

    @property
    def prediction(self) -> Prediction:
        ours = {theirs: name for name, theirs in _PREDICTIONS.items()}
        return "v" if self.is_flow else ours[self.schedule["prediction_type"]]

    @property
    def is_unstable_at_first(self) -> bool:
        """Whether the noisiest timesteps hold too little signal to estimate an image from ε."""
        is_cosine = self.schedule.get("beta_schedule") == _SCHEDULES["cosine"]["beta_schedule"]
        return is_cosine and self.prediction == "epsilon"

    @property
    def part(self) -> str:
        """The denoiser's folder in a pipeline: `unet` or `transformer`."""
        return DENOISERS[self.pipeline]

    @property
    def text_width(self) -> int:
        return self.network.get("caption_channels") or self.network["cross_attention_dim"]


def config_from_params(params: Params, vae: Mapping[str, Any], text_width: int) -> DenoiserConfig:
    """Return the config of the denoiser that params ask for. `vae` is the VAE's config."""
    side, factor = params.data.image_size, vae_factor(vae)
    if shape := params.denoiser.network:
        network = _new_transformer(shape, side // factor, vae["latent_channels"], text_width)
        kind, schedule = PIXART, _DEFAULT_SCHEDULE
    else:
        published = published_config(Published.find(params.denoiser.model or "", PIPELINE_KEY))
        kind, network, schedule = published.pipeline, published.network, published.schedule
    schedule = _chosen_schedule(params.diffusion, usual=schedule)
    return DenoiserConfig(kind, network, schedule, params.denoiser.lora, side, factor)


def _chosen_schedule(settings: DiffusionSettings, usual: dict[str, Any]) -> dict[str, Any]:
    """Return the keys of diffusers' schedulers. What `settings` leave null is as in `usual`."""
    if settings.process == "flow":
        return {
            "num_train_timesteps": _DEFAULT_SCHEDULE["num_train_timesteps"],
            "prediction_type": _FLOW_PREDICTION,
            "use_flow_sigmas": True,
            "flow_shift": math.exp(-settings.shift / 2),
        }
    schedule = _DEFAULT_SCHEDULE | _SCHEDULES[settings.schedule] if settings.schedule else usual
    prediction = settings.prediction and _PREDICTIONS[settings.prediction]
    return schedule | {"prediction_type": prediction or usual["prediction_type"]}


def _new_transformer(
    shape: TransformerShape, side: int, channels: int, text_width: int
) -> dict[str, Any]:
    """Return diffusers' config of a PixArt transformer for latents (channels, side, side)."""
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


def published_config(pipeline: Published) -> DenoiserConfig:
    """Return the config of a published pipeline's denoiser, or refuse an unsupported kind."""
    part = DENOISERS[pipeline.kind]
    network, scheduler, vae = map(pipeline.config, (part, "scheduler", "vae"))
    schedule = {key: scheduler.get(key, default) for key, default in _DEFAULT_SCHEDULE.items()}
    if unsupported := next(_unsupported(network, scheduler, vae), None):
        raise UserError(
            f"{pipeline.key} is {pipeline.name}, which has {unsupported}. Name a plain "
            "text-to-image pipeline of PixArt, or of Stable Diffusion 1 or 2."
        )
    # Looking these up refuses a config that lacks one of them.
    needed = ["in_channels", "cross_attention_dim"]
    if part == "transformer":
        needed.append("patch_size")
    network = {key: network[key] for key in (*network, *needed) if not key.startswith("_")}
    factor = vae_factor(vae)
    side = network["sample_size"] * factor
    return DenoiserConfig(pipeline.kind, network, schedule, None, side, factor)


def _unsupported(
    network: Mapping[str, Any], scheduler: Mapping[str, Any], vae: Mapping[str, Any]
) -> Iterator[str]:
    """Name what a pipeline with these configs has that cannot be trained here."""
    if vae.get("_class_name") != "AutoencoderKL":
        yield f"a {vae.get('_class_name')} as its VAE"
    known_betas = [schedule["beta_schedule"] for schedule in _SCHEDULES.values()]
    if scheduler.get("use_flow_sigmas") or scheduler.get("beta_schedule") not in known_betas:
        yield f"a {scheduler.get('_class_name')} that has no usual schedule of betas"
    prediction = scheduler.get("prediction_type", _DEFAULT_SCHEDULE["prediction_type"])
    if prediction not in _PREDICTIONS.values():
        yield f"the prediction type {prediction}"
    if not isinstance(network.get("sample_size"), int):
        yield "a denoiser without one sample_size"
    has_more_channels = network.get("in_channels") != vae.get("latent_channels")
    if has_more_channels or any(map(network.get, _FURTHER_INPUTS)):
        yield "a denoiser with further inputs, as for inpainting"


# Checks


def checked_config(params: Params) -> DenoiserConfig:
    """Return the denoiser's config, if it fits the text encoder, the VAE and the other params."""
    vae = Published.find(params.vae.model, "params.yaml: vae.model").config("vae")
    encoder = find_encoder(params)
    try:
        require(
            vae.get("_class_name") == "AutoencoderKL",
            "vae.model",
            "is no AutoencoderKL of diffusers. Name one, such as stabilityai/sd-vae-ft-mse.",
        )
        config = config_from_params(params, vae, _text_width(encoder))
        _require_parts_fit(params, config, vae, encoder)
        _require_side(config, params.vae.buckets.step, "vae.buckets.step")
        _require_steps(config, params.preview.steps, "preview.steps")
        require_sampling_fits(config, params.sampling, "sampling.")
    except SettingError as error:
        raise UserError(f"params.yaml: {error}") from None
    return config


def find_encoder(params: Params) -> Published:
    """Find the text encoder, which may be a pipeline's."""
    return Published.find(params.text_encoder.model, "params.yaml: text_encoder.model")


def _text_width(encoder: Published) -> int:
    config = encoder.config("text_encoder")
    return config.get("d_model") or config.get("hidden_size", 0)


def _require_parts_fit(
    params: Params, config: DenoiserConfig, vae: Mapping[str, Any], encoder: Published
) -> None:
    kind, width = str(encoder.config("text_encoder").get("model_type")), _text_width(encoder)
    advice = " Give it the same value as denoiser.model." if params.denoiser.model else ""
    require(
        kind == CLIP if config.is_unet else "t5" in kind,
        "text_encoder.model",
        f"is a {kind} model, but this denoiser reads a {CLIP if config.is_unet else 'T5'}.{advice}",
    )
    require(
        width == config.text_width,
        "text_encoder.model",
        f"has vectors of {width} numbers, but this denoiser reads {config.text_width}.{advice}",
    )
    require(
        kind != CLIP or params.text_encoder.max_pieces == encoder.padded_length(),
        "text_encoder.max_pieces",
        f"must be {encoder.padded_length()}, to which Stable Diffusion pads a prompt.",
    )
    require(
        vae["latent_channels"] == config.network["in_channels"],
        "vae.model",
        f"has {vae['latent_channels']} latent channels, which this denoiser does not read.{advice}",
    )


def require_sampling_fits(
    config: DenoiserConfig, sampling: SamplingSettings, prefix: str = ""
) -> None:
    """Refuse a size or a number of steps that the denoiser cannot sample with."""
    for key, side in (("width", sampling.width), ("height", sampling.height)):
        if side:
            _require_side(config, side, prefix + key)
    _require_steps(config, sampling.steps, prefix + "steps")


def side_multiple(config: DenoiserConfig) -> int:
    """Return the number of pixels that an image's sides must be multiples of."""
    patch_size = 1 if config.is_unet else config.network["patch_size"]
    return max(config.vae_factor * patch_size, 8)  # diffusers takes only multiples of 8


def _require_side(config: DenoiserConfig, side: int, key: str) -> None:
    multiple = side_multiple(config)
    near = max(side // multiple, 1) * multiple
    require(
        side % multiple == 0,
        key,
        f"is {side}, but this model needs a multiple of {multiple}. "
        f"Use {near} or {near + multiple}.",
    )


def _require_steps(config: DenoiserConfig, steps: int, key: str) -> None:
    most = config.schedule["num_train_timesteps"] - 1
    if config.is_unstable_at_first:  # sampling leaves out the noisiest few
        most = int(0.99 * most)
    require(steps <= most, key, f"must be at most {most}, for the model's noise schedule.")


def warn_of_another_schedule(params: Params, config: DenoiserConfig) -> None:
    """Warn if a published denoiser is to be trained with another schedule than its own."""
    model = params.denoiser.model
    if model and published_config(Published.find(model, PIPELINE_KEY)).schedule != config.schedule:
        say(
            f"Warning: params.yaml: {model} was trained with another diffusion.process, schedule "
            "or prediction, and must learn anew. If that is not meant, set the process to vp, and "
            "the other two to null."
        )
