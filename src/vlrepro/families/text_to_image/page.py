"""The page on which a visitor draws, edits and compares."""

import shutil
from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import gradio as gr
import numpy as np
from PIL import Image

from vlrepro.demo.model import DemoModel
from vlrepro.demo.widgets import AT_ONCE, content_of, examples, on
from vlrepro.errors import UserError
from vlrepro.families.text_to_image.editing import Edit
from vlrepro.families.text_to_image.pictures import PictureFolder
from vlrepro.families.text_to_image.pipeline import PromptPipeline, Sample
from vlrepro.families.text_to_image.requests import repeated_requests

THE_MODEL, NO_OTHER = "the model", "nothing"
_DOWNLOAD = "Download all, with their settings"
_MOST_SEEDS, _MOST_STEPS, _MOST_GUIDANCE, _MOST_EXAMPLES = 8, 100, 15, 6


def _first(setting: Any) -> Any:
    return setting[0] if isinstance(setting, tuple) else setting


def _changes(pipeline: PromptPipeline, **given: float) -> dict[str, Any]:
    """The sliders are the first U-Net's, which decides what is in the picture."""
    usual = pipeline.settings(pipeline.sampling)
    return {k: [v, *usual[k][1:]] if isinstance(usual[k], list) else v for k, v in given.items()}


def _edit(painted: dict[str, Any] | None, strengths: list[float]) -> dict[str, Any]:
    picture, layers = ((painted or {}).get(key) for key in ("background", "layers"))
    strokes = [np.asarray(layer.getchannel("A")) > 0 for layer in layers or []]
    mask = Image.fromarray(np.any(strokes, 0)) if np.any(strokes) else None
    if picture is None or not picture.getbbox():  # a cleared canvas is a transparent picture
        if mask:
            raise UserError("A mask needs a picture under it. Upload one, or clear the canvas.")
        return {}
    return {"init_image": picture, "mask": mask, "strength": strengths[mask is not None]}


def _captioned(sample: Sample, exhibit: DemoModel) -> list[tuple[str | None, str]]:
    seed = sample.recipe["seed"]
    return [
        (exhibit.saved(level), f"seed {seed}, {level.width} px") for level in sample.levels[::-1]
    ]


def _archive(samples: list[Sample], folder: Path) -> str:
    pictures = PictureFolder(folder / "pictures")
    for sample in samples:
        pictures.add(sample.image, sample.recipe)
    archive = shutil.make_archive(str(pictures.folder), "zip", pictures.folder)
    shutil.rmtree(pictures.folder)
    return archive


def _gallery(label: str, **options: Any) -> Any:
    options |= {"elem_classes": "pixels", "buttons": ["download"], "interactive": False}
    return gr.Gallery(label=label, columns=4, format="png", object_fit="contain", **options)


def build(exhibit: DemoModel) -> None:
    def draw(prompt: str, negative: str, *others: Any) -> Iterator[list[Any]]:
        seed, count, guidance, steps, painted, whole, masked, *names = others
        options = {"negative": negative, **_edit(painted, [whole, masked])}
        requests = repeated_requests([(prompt or "", "prompt")], seed, count, **options)
        streams = []
        for name in (name for name in names if name != NO_OTHER):
            pipeline = (
                exhibit.model if name == THE_MODEL else exhibit.at_checkpoint(name)
            )._pipeline
            changes = _changes(pipeline, steps=steps, guidance=guidance)
            streams.append(pipeline.sample(requests, **changes))
        samples, sides = list[Sample](), list[list[Any]]([[], []])
        for number, drawn in enumerate(zip(*streams, strict=True), start=1):
            samples += drawn
            for side, sample in zip(sides, drawn, strict=False):
                side.append(_captioned(sample, exhibit))
            by_level = ([*chain(*zip(*side, strict=True))] for side in sides)
            galleries = [
                gr.update(value=pictures, label=f"From {name}", visible=bool(pictures))
                for name, pictures in zip(names, by_level, strict=True)
            ]
            archive = _archive(samples, exhibit.new_folder()) if number == count else None
            label = _DOWNLOAD if archive else f"Drawn {number} of {count}…"
            button = gr.update(value=archive, label=label, interactive=bool(archive))
            yield [*galleries, button, samples[0].image]

    def fitted(upload: str) -> str | None:
        """The editor gets only this: it cannot read every kind, and stalls on a large picture."""
        canvas = exhibit.model._pipeline.canvas(
            Edit(content_of(upload), 0, None, "picture"), sampling
        )
        return exhibit.saved(Image.fromarray(canvas.pixels))

    sampling, kept = exhibit.model._pipeline.sampling, exhibit.checkpoints()
    brush = max(*exhibit.model._pipeline.shape(sampling), 20) // 20
    with gr.Row(equal_height=True):
        prompt = gr.Textbox(label="Prompt", scale=5, max_lines=1)
        button = gr.Button("Draw", variant="primary")
    prompts = (exhibit.params or exhibit.default_params()).generate.prompts
    prompts = [*filter(exhibit.model._pipeline.encoder.reads, prompts)][:_MOST_EXAMPLES] or ["red"]
    clicked = examples(gr.Column(), "Try one", [[text] for text in prompts], [prompt])
    with gr.Row():
        results = [
            _gallery(f"From {THE_MODEL}", min_width=300),
            _gallery("", visible=False, min_width=300),
        ]
    download = gr.DownloadButton(_DOWNLOAD, interactive=False, size="md")
    with gr.Row():
        with gr.Column():
            scored = _first(sampling.guidance), _first(sampling.steps)
            guidance = gr.Slider(
                0, max(_MOST_GUIDANCE, scored[0]), scored[0], step=0.1, label="Guidance"
            )
            steps = gr.Slider(1, max(_MOST_STEPS, scored[1]), scored[1], step=1, label="Steps")
            negative = gr.Textbox(
                label="Negative prompt", info="It needs a guidance above 1.", max_lines=1
            )
            with gr.Row():
                seed = gr.Number(0, label="First seed", precision=0, min_width=100)
                count = gr.Slider(1, _MOST_SEEDS, 4, step=1, label="Seeds", min_width=100)
            with gr.Row(visible=bool(kept)):
                names = [
                    gr.Dropdown([THE_MODEL, *kept], label="Draw with", min_width=100),
                    gr.Dropdown([NO_OTHER, THE_MODEL, *kept], label="Compare with", min_width=100),
                ]
        with gr.Column():
            with gr.Row():
                upload = gr.UploadButton("Upload a picture to edit", size="sm")
                taking, first = gr.Button("Edit the first picture above", size="sm"), gr.State()
            painted = gr.ImageEditor(
                label="Start from",
                placeholder="Choose a picture above. To redraw only a part, paint over it.",
                type="pil",
                format="png",
                sources=[],
                interactive=True,
                brush=gr.Brush(brush, [("#ff00ff", 0.7)], color_mode="fixed"),
                eraser=gr.Eraser(brush),
                layers=False,
                transforms=[],
                buttons=[],
                height=380,
            )
            with gr.Row():
                strengths = [
                    gr.Slider(0, 1, usual, step=0.05, label=f"Strength {how}", min_width=180)
                    for how, usual in {
                        "without paint": exhibit.model._pipeline.strength,
                        "under paint": 1,
                    }.items()
                ]
    again = gr.Button("Draw with these settings", variant="primary")
    on([upload.upload], fitted, [upload], [painted], scrolls=False)
    taking.click(exhibit.saved, first, painted, **AT_ONCE)
    inputs = [prompt, negative, seed, count, guidance, steps, painted, *strengths, *names]
    on(
        [button.click, again.click, prompt.submit, negative.submit, clicked],
        draw,
        inputs,
        [*results, download, first],
    )
