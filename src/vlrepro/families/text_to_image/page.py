"""The page on which a visitor samples, edits and compares."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from vlrepro.demo.model import DemoModel
from vlrepro.demo.widgets import AT_ONCE, content_of, examples, on
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.editing import Edit
from vlrepro.families.text_to_image.model import Sample, TextToImageModel
from vlrepro.families.text_to_image.predictor import SampleFolder
from vlrepro.families.text_to_image.requests import repeated_requests

THE_MODEL = "the model"
NO_OTHER = "nothing"
_DOWNLOAD = "Download all, with their settings"
_MAX_SEEDS = 8
_MAX_STEPS = 100
_MAX_GUIDANCE = 15
_MAX_EXAMPLES = 6


def build(demo: DemoModel) -> None:
    """Lay out the page, and connect its controls to the model."""
    model: TextToImageModel[Any] = demo.model.inner

    def sample(
        prompt: str,
        negative: str,
        seed: int,
        count: int,
        guidance: float,
        steps: int,
        painted: dict[str, Any] | None,
        plain_strength: float,
        masked_strength: float,
        first_name: str,
        second_name: str,
    ) -> Iterator[list[Any]]:
        """Update the page after each seed, which one model or both have sampled."""
        edit = _edit_options(painted, plain_strength, masked_strength)
        placed = [(prompt or "", "prompt")]
        requests = repeated_requests(placed, seed, count, negative=negative, **edit)
        names = first_name, second_name
        streams = []
        for name in names:
            if name != NO_OTHER:
                chosen = model if name == THE_MODEL else demo.at_checkpoint(name).inner
                changes = _slider_changes(chosen, steps=steps, guidance=guidance)
                streams.append(chosen.sample(requests, **changes))
        yield from _updates(demo, names, streams, count)

    def fitted(upload: str) -> str | None:
        """Fit an upload for the editor, which cannot read every format and stalls on large ones."""
        canvas = model.canvas(Edit(content_of(upload), 0, None, "picture"), model.sampling)
        assert canvas is not None
        return demo.saved(Image.fromarray(canvas.pixels))

    with gr.Row(equal_height=True):
        prompt = gr.Textbox(label="Prompt", scale=5, max_lines=1)
        button = gr.Button("Draw", variant="primary")
    rows = [[text] for text in _example_prompts(demo, model)]
    example_clicked = examples(gr.Column(), "Try one", rows, [prompt])
    with gr.Row():
        galleries = [_gallery(f"From {THE_MODEL}"), _gallery("", visible=False)]
    download = gr.DownloadButton(_DOWNLOAD, interactive=False, size="md")
    with gr.Row():
        with gr.Column():
            guidance, steps = _sampling_sliders(model)
            negative = gr.Textbox(
                label="Negative prompt", info="It needs a guidance above 1.", max_lines=1
            )
            with gr.Row():
                seed = gr.Number(0, label="First seed", precision=0, min_width=100)
                count = gr.Slider(1, _MAX_SEEDS, 4, step=1, label="Seeds", min_width=100)
            names = _model_choices(demo.checkpoints())
        with gr.Column():
            with gr.Row():
                upload = gr.UploadButton("Upload a picture to edit", size="sm")
                edit_first = gr.Button("Edit the first picture above", size="sm")
                first_image = gr.State()
            painted = _editor(model)
            with gr.Row():
                strengths = [
                    _strength_slider("Strength without paint", model.strength),
                    _strength_slider("Strength under paint", 1),
                ]
    again = gr.Button("Draw with these settings", variant="primary")

    on([upload.upload], fitted, [upload], [painted], scrolls=False)
    edit_first.click(demo.saved, first_image, painted, **AT_ONCE)
    on(
        [button.click, again.click, prompt.submit, negative.submit, example_clicked],
        sample,
        [prompt, negative, seed, count, guidance, steps, painted, *strengths, *names],
        [*galleries, download, first_image],
    )


# The controls


def _example_prompts(demo: DemoModel, model: TextToImageModel[Any]) -> list[str]:
    prompts = (demo.params or demo.default_params()).generate.prompts
    readable = [prompt for prompt in prompts if model.encoder.reads(prompt)]
    return readable[:_MAX_EXAMPLES] or ["red"]


def _gallery(label: str, visible: bool = True) -> gr.Gallery:
    return gr.Gallery(
        label=label,
        visible=visible,
        columns=4,
        min_width=300,
        format="png",
        object_fit="contain",
        elem_classes="pixels",
        buttons=["download"],
        interactive=False,
    )


def _sampling_sliders(model: TextToImageModel[Any]) -> tuple[gr.Slider, gr.Slider]:
    """Make the sliders of guidance and steps, at the values that the model was scored with."""
    guidance, steps = (
        value[0] if isinstance(value, tuple) else value
        for value in (model.sampling.guidance, model.sampling.steps)
    )
    return (
        gr.Slider(0, max(_MAX_GUIDANCE, guidance), guidance, step=0.1, label="Guidance"),
        gr.Slider(1, max(_MAX_STEPS, steps), steps, step=1, label="Steps"),
    )


def _model_choices(checkpoints: list[str]) -> list[gr.Dropdown]:
    with gr.Row(visible=bool(checkpoints)):
        return [
            gr.Dropdown([THE_MODEL, *checkpoints], label="Draw with", min_width=100),
            gr.Dropdown([NO_OTHER, THE_MODEL, *checkpoints], label="Compare with", min_width=100),
        ]


def _editor(model: TextToImageModel[Any]) -> gr.ImageEditor:
    brush_size = max(max(model.shape(model.sampling)) // 20, 1)
    return gr.ImageEditor(
        label="Start from",
        placeholder="Choose a picture above. To redraw only a part, paint over it.",
        type="pil",
        format="png",
        sources=[],
        interactive=True,
        brush=gr.Brush(brush_size, [("#ff00ff", 0.7)], color_mode="fixed"),
        eraser=gr.Eraser(brush_size),
        layers=False,
        transforms=[],
        buttons=[],
        height=380,
    )


def _strength_slider(label: str, value: float) -> gr.Slider:
    return gr.Slider(0, 1, value, step=0.05, label=label, min_width=180)


# From the controls to requests


def _slider_changes(model: TextToImageModel[Any], **sliders: float) -> dict[str, Any]:
    """Apply the sliders to a cascade's first U-Net only, which decides what is in the image."""
    scored = model.row_settings(model.sampling)
    return {
        key: [value, *scored[key][1:]] if isinstance(scored[key], list) else value
        for key, value in sliders.items()
    }


def _edit_options(
    painted: dict[str, Any] | None, plain_strength: float, masked_strength: float
) -> dict[str, Any]:
    """Read the editor's image, and its strokes as a mask."""
    painted = painted or {}
    image = painted.get("background")
    strokes = [np.asarray(layer.getchannel("A")) > 0 for layer in painted.get("layers") or []]
    mask = Image.fromarray(np.any(strokes, 0)) if np.any(strokes) else None
    if image is None or not image.getbbox():  # a cleared canvas is a transparent image
        if mask:
            raise UserError("A mask needs a picture under it. Upload one, or clear the canvas.")
        return {}
    strength = plain_strength if mask is None else masked_strength
    return {"init_image": image, "mask": mask, "strength": strength}


# From samples to the page


def _updates(
    demo: DemoModel, names: tuple[str, str], streams: list[Iterator[Sample]], count: int
) -> Iterator[list[Any]]:
    """Yield both galleries, the download button and the first image, after each seed."""
    samples: list[Sample] = []
    shown: list[list[Any]] = [[], []]  # for each gallery and each seed, the captioned levels
    for number, new_samples in enumerate(zip(*streams, strict=True), start=1):
        samples += new_samples
        for seeds, sample in zip(shown, new_samples, strict=False):
            seeds.append(_captioned_levels(demo, sample))
        galleries = []
        for name, seeds in zip(names, shown, strict=True):
            images = [image for level in zip(*seeds, strict=True) for image in level]
            galleries.append(gr.update(value=images, label=f"From {name}", visible=bool(images)))
        archive = _archive(samples, demo.new_folder()) if number == count else None
        label = _DOWNLOAD if archive else f"Drawn {number} of {count}…"
        download = gr.update(value=archive, label=label, interactive=bool(archive))
        yield [*galleries, download, samples[0].image]


def _captioned_levels(demo: DemoModel, sample: Sample) -> list[tuple[str | None, str]]:
    """Save a sample's levels, largest first, and return each one's path and caption."""
    seed = sample.recipe["seed"]
    return [(demo.saved(level), f"seed {seed}, {level.width} px") for level in sample.levels[::-1]]


def _archive(samples: list[Sample], folder: Path) -> str:
    """Zip the samples and their recipes in `folder`, and return the archive's path."""
    saved = SampleFolder(folder / "pictures")
    for sample in samples:
        saved.add(sample.image, sample.recipe)
    archive = shutil.make_archive(str(saved.folder), "zip", saved.folder)
    shutil.rmtree(saved.folder)
    return archive
