"""The page on which a visitor's pictures are encoded, mixed and edited."""

from typing import Any

import gradio as gr
import numpy as np

from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import content_of, examples, on, picture_result, picture_upload

_STOPS, _MOST_ATTRIBUTES = 21, 200


def build(exhibit: DemoModel) -> None:
    model, is_fitted = exhibit.model, not exhibit.config.get("params")  # a checkpoint has neither

    def show(
        first: str | None, second: str | None, share: float, name: str | None, strength: float
    ) -> list[Any]:
        image = content_of(first)
        (result,) = model.predict([{"image": image}])
        code = result["code"]
        text = code if isinstance(code, str) else " ".join(f"{value:.2f}" for value in code)
        path = (
            model.interpolate(image, content_of(second), _STOPS) if second and is_fitted else None
        )
        between = path and path[round(share * (_STOPS - 1))]
        edited = model.edit(image, name, strength) if name else None
        return [text, *map(exhibit.saved, (model.decode(code)[0], between, edited))]

    attributes = model.attributes[:_MOST_ATTRIBUTES] if is_fitted else []
    top = gr.Column()
    with gr.Row():
        first, second = picture_upload("Picture", 180), picture_upload("Another, to slide to", 180)
        second.visible = is_fitted
    rows = exhibit.held_out()
    if pictures := [row["image"] for row in rows]:
        label = "Try a held-out picture"
    elif is_fitted:
        pictures, label = model.sample(EXAMPLES), "Try one of the model's samples"
    else:
        bits = np.random.default_rng(0).integers(2, size=(EXAMPLES, model._settings.code_length))
        pictures, label = model.decode(bits), "Try a random code's picture"
    files = [exhibit.example_picture(picture) for picture in pictures]
    pairs = [[file, files[n - 1]] for n, file in enumerate(files)]
    clicked = examples(top, label, pairs, [first, second])
    with gr.Row():
        with gr.Column(min_width=220):
            rebuilt = picture_result("Reconstruction")
            code = gr.Textbox(label="Code", interactive=False, max_lines=5)
        with gr.Column(min_width=220, visible=is_fitted):
            between = picture_result("Between the two")
            share = gr.Slider(0, 1, 0.5, step=1 / (_STOPS - 1), label="Share of the other")
        with gr.Column(min_width=220, visible=bool(attributes)):
            edited = picture_result("With the attribute")
            name = gr.Dropdown(attributes, label="Attribute")
            strength = gr.Slider(0, 1, 1, step=0.05, label="Strength")
    triggers = [clicked, first.upload, second.upload, share.change, name.change, strength.change]
    on(
        triggers,
        show,
        [first, second, share, name, strength],
        [code, rebuilt, between, edited],
        scrolls=False,
    )
