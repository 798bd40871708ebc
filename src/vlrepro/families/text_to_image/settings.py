"""The keys of `params.yaml`, which explains each, and the rules that tie them together."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Annotated, Literal, TypeVar

from vlrepro.config.extensions import EvaluationSettings
from vlrepro.config.schema import (
    MOST_IMAGES,
    Count,
    Limits,
    Name,
    NonNegative,
    Rate,
    Seed,
    Settings,
    Share,
    Whole,
    require,
)
from vlrepro.data.settings import DataSettings, DownloadSettings, TextEncoderSettings
from vlrepro.engine.settings import TrainSettings
from vlrepro.families.text_to_image.shape import UNetShape

Sampler = Literal["ancestral", "ddim", "dpmpp"]
LastLogSnr = Annotated[float, Limits(ge=4, le=15)] | None
Number = TypeVar("Number", int, float)


@dataclass(frozen=True)
class DiffusionSettings(Settings):
    prediction: Literal["epsilon", "v", "x"]
    schedule: Literal["cosine", "linear", "normal"]
    shift: Annotated[float, Limits(ge=-8, le=8)]
    loss: Literal["l2", "l1", "huber", "l2_to_l1"]
    weighting: Literal["none", "min_snr", "capped_v"]
    caption_drop: Rate
    overshoot: Share


@dataclass(frozen=True)
class LowresSettings(Settings):
    image_size: Annotated[int, Limits(ge=2)]
    max_noise: Share
    crop_size: Count | None


@dataclass(frozen=True)
class Denoising(Settings):
    """All that it takes to rebuild a trained U-Net and sample from it."""

    image_size: Annotated[int, Limits(ge=2)]
    lowres: LowresSettings | None
    network: UNetShape
    diffusion: DiffusionSettings

    def __post_init__(self) -> None:
        side, stride = self.image_size, self.network.stride
        near = dict.fromkeys([max(side // stride, 1) * stride, (side // stride + 1) * stride])
        require(
            side % stride == 0,
            "image_size",
            f"is {side}, but this network's patches and levels need a multiple of {stride}. "
            f"Use {' or '.join(map(str, near))}, or lower network.patch_size.",
        )
        if self.lowres:
            require(
                self.lowres.image_size < side,
                "image_size",
                f"is {side}, but it must exceed lowres.image_size, "
                f"{self.lowres.image_size}, from which this U-Net enlarges.",
            )

    @property
    def crop_side(self) -> int | None:
        """None if it trains on whole images, as it must if it has weights for each position."""
        network, asked = self.network, self.lowres and self.lowres.crop_size
        if not asked or network.positions or network.sketch_width:
            return None
        side = max(asked // network.stride, 1) * network.stride
        return side if side < self.image_size else None


@dataclass(frozen=True)
class PreviewSettings(Settings):
    every_steps: Count | None
    count: Count
    steps: Count
    guidance: NonNegative


@dataclass(frozen=True, kw_only=True)
class UNetTraining(TrainSettings):
    steps: Whole
    final_weights: Literal["last", "best", "samples"] = "last"  # type: ignore[assignment]

    def __post_init__(self) -> None:
        super().__post_init__()
        require(self.steps or self.init_from, "steps", "must be at least 1 without init_from.")


@dataclass(frozen=True)
class ReplaySettings(Settings):
    share: Rate
    prompts: Annotated[int, Limits(ge=1, le=MOST_IMAGES)]
    steps: Count

    def optional_code(self) -> list[str]:
        return ["vlrepro.families.text_to_image.replay.Replayed"] * bool(self.share)


@dataclass(frozen=True)
class SelectionSettings(Settings):
    """Apart from `sampling` and `evaluate`, so that changing those retrains nothing."""

    steps: Count
    guidance: NonNegative
    dinov2: Name
    dinov2_image_size: Annotated[int, Limits(ge=14)]
    internal_guidance: NonNegative
    guidance_interval: tuple[float, float] | None
    last_log_snr: LastLogSnr

    def __post_init__(self) -> None:
        _require_interval(self.guidance_interval)


def _require_interval(interval: tuple[float, float] | None) -> None:
    low, high = interval or (0, 1)
    require(low < high, "guidance_interval", "needs its lower end first, as in [-3, 5].")
    require(
        low < 15 and high > -15,
        "guidance_interval",
        "is in log signal-to-noise ratios, which lie between -15 and 15. Write it as [-3, 5].",
    )


@dataclass(frozen=True)
class UNetSettings(Denoising):
    train: UNetTraining
    preview: PreviewSettings
    selection: SelectionSettings
    replay: ReplaySettings

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            not self.replay.share or (self.train.init_from and not self.lowres),
            "replay.share",
            "must be 0, except for the first U-Net when it has a train.init_from to sample from.",
        )
        _require_dropping(self, self.selection.guidance, "selection.guidance", "this U-Net")
        _require_dropping(self, self.preview.guidance, "preview.guidance", "this U-Net")
        require(
            self.train.final_weights != "samples"
            or self.selection.internal_guidance == 1
            or self.network.aids.early_head,
            "selection.internal_guidance",
            "must be 1 without an early head. Or set network.aids.early_head, such as to 0.5.",
        )

    def optional_code(self) -> list[str]:
        """Wrappers of its task. This one imports the metrics, whose edits seldom mean training."""
        is_sampled = self.train.final_weights == "samples"
        return ["vlrepro.families.text_to_image.selection.SampledTask"] * is_sampled


def _require_dropping(unet: Denoising, guidance: float, key: str, name: str) -> None:
    require(
        guidance == 1 or unet.diffusion.caption_drop > 0,
        key,
        f"is {guidance:g}, but {name} has caption_drop 0, so it cannot be guided. "
        "Use 1, or train it with a caption_drop such as 0.1.",
    )


def for_unet(value: Number | tuple[Number, ...], index: int) -> Number:
    return value[index] if isinstance(value, tuple) else value


@dataclass(frozen=True)
class SamplingSettings(Settings):
    sampler: Sampler
    steps: int | tuple[int, ...]
    guidance: float | tuple[float, ...]  # the weight of classifier-free guidance (CFG)
    threshold_percentile: Annotated[float, Limits(gt=0, le=100)] | None
    lowres_noise: Share
    internal_guidance: float | tuple[float, ...]
    last_log_snr: LastLogSnr
    guidance_interval: tuple[float, float] | None

    def __post_init__(self) -> None:
        _require_interval(self.guidance_interval)

    def guides_at(self, log_snr: float) -> bool:
        low, high = self.guidance_interval or (log_snr, log_snr)
        return low <= log_snr <= high

    def require_fit(self, unets: Mapping[str, Denoising], prefix: str = "") -> None:
        """`unets` are in the cascade's order."""
        for key, least in {"steps": 1, "guidance": 0, "internal_guidance": 0}.items():
            value = getattr(self, key)
            values = value if isinstance(value, tuple) else (value,) * len(unets)
            require(
                len(values) == len(unets),
                prefix + key,
                f"has {len(values)} values. Give one, or one for each of: {', '.join(unets)}.",
            )
            require(min(values) >= least, prefix + key, f"must be at least {least}.")
            require(max(values) <= 10_000, prefix + key, "must be at most 10,000.")
        for index, (name, unet) in enumerate(unets.items()):
            _require_dropping(unet, for_unet(self.guidance, index), prefix + "guidance", name)
            require(
                for_unet(self.internal_guidance, index) == 1 or unet.network.aids.early_head,
                prefix + "internal_guidance",
                f"must be 1 for {name}, which has no early head. Give one value for each U-Net, "
                "or train it with a network.aids.early_head such as 0.5.",
            )
            most = unet.lowres.max_noise if unet.lowres else 1
            require(
                self.lowres_noise <= most,
                prefix + "lowres_noise",
                f"must not exceed {most:g}, the lowres.max_noise that {name} trains with.",
            )


@dataclass(frozen=True)
class EvaluateSettings(EvaluationSettings):
    prompts: Annotated[int, Limits(ge=2)]
    match_space: Literal["pixels", "dinov2"]
    prompt_subsets: tuple[str, ...]
    images: Annotated[int, Limits(ge=2)]
    batch_size: Count
    dinov2: Name | None
    dinov2_image_size: Annotated[int, Limits(ge=14)]
    inception_weights: Name | None
    clip: Name | None

    def __post_init__(self) -> None:
        super().__post_init__()
        require(
            self.dinov2 or self.match_space == "pixels",
            "match_space",
            "is dinov2, so evaluate.dinov2 must name a model.",
        )


@dataclass(frozen=True)
class GenerateSettings(Settings):
    prompts: Annotated[tuple[str, ...], Limits(min_length=1)]
    count: Count

    def __post_init__(self) -> None:
        fits = len(self.prompts) * self.count <= 10_000
        require(fits, "count", "times the prompts must be at most 10,000, since all go on a sheet.")


@dataclass(frozen=True)
class Params(Settings):
    seed: Seed
    data: DataSettings
    download: DownloadSettings
    text_encoder: TextEncoderSettings
    unets: Annotated[dict[str, UNetSettings], Limits(min_length=1)]
    sampling: SamplingSettings
    evaluate: EvaluateSettings
    generate: GenerateSettings

    @property
    def cascade(self) -> dict[str, UNetSettings]:
        """By size, so that a tool which sorts the file's keys changes nothing."""
        return dict(sorted(self.unets.items(), key=lambda item: item[1].image_size))

    def __post_init__(self) -> None:
        previous = None
        for name, unet in self.cascade.items():
            key = f"unets.{name}"
            require(
                re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) and name not in ("size", "nfiles"),
                key,
                "cannot name a stage. Start with a letter, use only letters, digits, _ and -, "
                "and avoid size and nfiles, which DVC's cache ignores.",
            )
            require(
                unet.image_size <= self.data.image_size,
                f"{key}.image_size",
                f"is {unet.image_size}, but the data is prepared at {self.data.image_size} px. "
                "Raise data.image_size to match.",
            )
            if previous is None:
                require(not unet.lowres, f"{key}.lowres", "must be null for the smallest U-Net.")
            else:
                require(
                    unet.lowres and unet.lowres.image_size == previous,
                    f"{key}.lowres.image_size",
                    f"must be {previous}, the image_size of the U-Net before it.",
                )
            previous = unet.image_size
        self.sampling.require_fit(self.cascade, "sampling.")
