"""What a user asks a text-to-image model for, checked as far as can be without the model."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from numbers import Integral
from pathlib import Path
from typing import Any

from vlrepro.config.schema import MOST_IMAGES
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.editing import EDIT_KEYS, Edit, read_edit
from vlrepro.pipeline.predicting import checked_seed, checked_text

CHANGEABLE = "steps", "guidance", "sampler", "width", "height"  # of the sampling settings
OPTIONS = *CHANGEABLE, "negative", *EDIT_KEYS
# What diffusers, A1111, ComfyUI and OpenAI call their settings, with our names for them.
FOREIGN_OPTIONS: Mapping[str, str | None] = {
    "negative_prompt": "negative",
    "num_inference_steps": "steps",
    "mask_image": "mask",
    **dict.fromkeys(["guidance_scale", "cfg", "cfg_scale"], "guidance"),
    **dict.fromkeys(["sampler_name", "scheduler"], "sampler"),
    **dict.fromkeys(["image", "init_images"], "init_image"),
    **dict.fromkeys(["denoise", "denoising_strength"], "strength"),
    **dict.fromkeys(["size", "n", "count", "num_images_per_prompt", "eta", "clip_skip"]),
}


@dataclass(frozen=True)
class Request:
    """One image to sample. `place` says where the user asked for it."""

    prompt: str
    seed: int
    place: str
    negative: str | None = None
    edit: Edit | None = None
    changes: Mapping[str, Any] = field(default_factory=dict)


def _negative(value: object, place: str) -> str | None:
    """A blank one is none, as a table's empty cell or a page's empty box means."""
    text = "" if value is None else checked_text(value, "negative", place)
    return text if text.strip() else None


def repeated_requests(
    prompts: Iterable[tuple[str, str]], seed: int, count: int, **options: Any
) -> list[Request]:
    """`prompts` come with their places. All share the `options`: a negative prompt and an edit."""
    if not isinstance(count, Integral) or count < 1:
        raise UserError(f"The count is {count!r}. Ask for at least 1 image of each prompt.")
    shared: Any = (
        _negative(options.get("negative"), "generate"),
        read_edit(options, Path(), "generate"),
    )
    firsts = [
        Request(checked_text(text, "prompt", at), checked_seed(seed, at), at, *shared)
        for text, at in prompts
    ]
    if len(firsts) * count > MOST_IMAGES:
        raise UserError(
            f"That is {len(firsts) * count:,} images, and one call draws at most {MOST_IMAGES:,}. "
            "Lower the count, and go on in another call with a higher seed."
        )
    return [
        replace(one, seed=checked_seed(one.seed + n, one.place))
        for one in firsts
        for n in range(count)
    ]


def request_of_row(row: Mapping[str, Any], beside: Path, place: str) -> Request:
    return Request(
        checked_text(row.get("prompt"), "prompt", place),
        checked_seed(0 if row.get("seed") is None else row["seed"], place),
        place,
        _negative(row.get("negative"), place),
        read_edit(row, beside, place),
        {key: row.get(key) for key in CHANGEABLE},
    )
