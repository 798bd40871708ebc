"""The keys of a latent model's `params.yaml`, which explains each."""

from dataclasses import dataclass
from typing import Annotated, Literal

from vlrepro.config.extensions import CustomSampler
from vlrepro.config.schema import Count, Limits, Name, Positive, Rate, Seed, Settings, require
from vlrepro.data.settings import DataSettings, DownloadSettings, TextEncoderSettings
from vlrepro.engine.settings import TrainSettings
from vlrepro.families.text_to_image.settings import (
    CustomObjective,
    EvaluateSettings,
    GenerateSettings,
    Prediction,
    ProcessName,
    Sampler,
    Shift,
)

Side = Annotated[int, Limits(ge=1, le=4096)]
Guidance = Annotated[float, Limits(ge=1, le=10_000)]  # diffusers takes anything less for 1
_FLOW_SCHEDULES = "logit_normal", "uniform"


@dataclass(frozen=True)
class BucketSettings(Settings):
    max_aspect: Annotated[float, Limits(ge=1, le=4)]
    step: Count


@dataclass(frozen=True)
class VaeSettings(Settings):
    model: Name
    batch_size: Count
    copy_weights: bool
    mixed_precision: bool
    buckets: BucketSettings


@dataclass(frozen=True)
class TransformerShape(Settings):
    patch_size: Count
    layers: Count
    width: Count
    heads: Count

    def __post_init__(self) -> None:
        require(self.width % 4 == 0, "width", "must be a multiple of 4, for the positions.")
        require(self.width % self.heads == 0, "heads", f"must divide the width, {self.width}.")


@dataclass(frozen=True)
class LoraSettings(Settings):
    rank: Count = 16
    alpha: Positive | None = None
    targets: Annotated[tuple[Name, ...], Limits(min_length=1)] = (
        "to_q",
        "to_k",
        "to_v",
        "to_out.0",
    )


@dataclass(frozen=True)
class DenoiserSettings(Settings):
    model: Name | None
    network: TransformerShape | None
    lora: LoraSettings | None

    def __post_init__(self) -> None:
        require(self.model or self.network, "network", "is null, so model must name a pipeline.")
        require(not (self.model and self.network), "network", "must be null, as model has its own.")
        require(self.model or not self.lora, "lora", "must be null without a model to adapt.")


@dataclass(frozen=True)
class DiffusionSettings(Settings):
    process: ProcessName
    prediction: Prediction | None
    schedule: Literal["linear", "scaled_linear", "cosine", "logit_normal", "uniform"] | None
    shift: Shift
    min_snr: Positive | None
    caption_drop: Rate
    custom: CustomObjective | None

    def __post_init__(self) -> None:
        is_flow = self.process == "flow"
        require(
            self.schedule is None or (self.schedule in _FLOW_SCHEDULES) == is_flow,
            "schedule",
            f"is {self.schedule}, which the process {self.process} does not have. Write "
            + ("logit_normal or uniform." if is_flow else "linear, scaled_linear or cosine."),
        )
        require(
            not is_flow or self.prediction in ("v", None),
            "prediction",
            f"is {self.prediction}, but diffusers' schedulers for a flow take only v. Write that.",
        )
        require(is_flow or not self.shift, "shift", "must be 0, unless the process is flow.")
        require(
            not (self.custom and self.min_snr),
            "min_snr",
            "must be null, since your own objective in custom weighs its loss itself.",
        )


@dataclass(frozen=True)
class PreviewSettings(Settings):
    every_steps: Count | None
    count: Count
    steps: Count
    guidance: Guidance


@dataclass(frozen=True)
class SamplingSettings(Settings):
    sampler: Sampler | CustomSampler
    steps: Count
    guidance: Guidance
    width: Side | None = None
    height: Side | None = None


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    download: DownloadSettings
    text_encoder: TextEncoderSettings
    vae: VaeSettings
    denoiser: DenoiserSettings
    diffusion: DiffusionSettings
    train: TrainSettings
    preview: PreviewSettings
    sampling: SamplingSettings
    evaluate: EvaluateSettings
    generate: GenerateSettings

    @property
    def scored_size(self) -> int:
        """The side of the images that `evaluate` compares."""
        return self.data.image_size

    def __post_init__(self) -> None:
        step, is_new = self.vae.buckets.step, not self.denoiser.model
        require(
            self.data.image_size % step == 0,
            "data.image_size",
            f"is {self.data.image_size}, but it must be a multiple of vae.buckets.step, {step}.",
        )
        for key in ("sampling", "preview"):
            require(
                not is_new or self.diffusion.caption_drop or getattr(self, key).guidance == 1,
                f"{key}.guidance",
                "must be 1 while diffusion.caption_drop is 0. Or train with one such as 0.1.",
            )
        require(
            not (self.denoiser.lora and self.train.sharded),
            "train.sharded",
            "must be false for a LoRA, which has next to no optimiser state to share out.",
        )
