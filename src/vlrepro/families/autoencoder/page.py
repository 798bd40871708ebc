"""The page on which a visitor's pictures are encoded, mixed and edited."""

from typing import Any

import gradio as gr
import numpy as np

from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import content_of, examples, on, picture_result, picture_upload
from vlrepro.families.autoencoder.model import Model

_STOPS = 21  # of the slider between two pictures
_MAX_ATTRIBUTES = 200


def build(demo: DemoModel) -> None:
    """Lay out the page. A checkpoint's shows only the code and the reconstruction."""
    predictor = demo.model
    is_complete = isinstance(predictor.inner, Model)
    attributes = predictor.attributes[:_MAX_ATTRIBUTES] if is_complete else []

    def show(
        first: str | None, second: str | None, share: float, name: str | None, strength: float
    ) -> list[str | None]:
        image = content_of(first)
        (result,) = predictor.predict([{"image": image}])
        code = result["code"]
        text = code if isinstance(code, str) else " ".join(f"{value:.2f}" for value in code)
        between = None
        if second and is_complete:
            path = predictor.interpolate(image, content_of(second), _STOPS)
            between = path[round(share * (_STOPS - 1))]
        edited = predictor.edit(image, name, strength) if name else None
        return [text, *map(demo.saved, (predictor.decode(code)[0], between, edited))]

    top = gr.Column()
    with gr.Row():
        first = picture_upload("Picture", 180)
        second = picture_upload("Another, to slide to", 180)
        second.visible = is_complete
    label, pictures = _example_pictures(demo)
    files = [demo.example_picture(picture) for picture in pictures]
    pairs = [[file, files[number - 1]] for number, file in enumerate(files)]
    clicked = examples(top, label, pairs, [first, second])
    with gr.Row():
        with gr.Column(min_width=220):
            reconstruction = picture_result("Reconstruction")
            code = gr.Textbox(label="Code", interactive=False, max_lines=5)
        with gr.Column(min_width=220, visible=is_complete):
            between = picture_result("Between the two")
            share = gr.Slider(0, 1, 0.5, step=1 / (_STOPS - 1), label="Share of the other")
        with gr.Column(min_width=220, visible=bool(attributes)):
            edited = picture_result("With the attribute")
            name = gr.Dropdown(attributes, label="Attribute")
            strength = gr.Slider(0, 1, 1, step=0.05, label="Strength")
    on(
        [clicked, first.upload, second.upload, share.change, name.change, strength.change],
        show,
        [first, second, share, name, strength],
        [code, reconstruction, between, edited],
        scrolls=False,
    )


def _example_pictures(demo: DemoModel) -> tuple[str, list[Any]]:
    """Return a label and pictures to try: held-out ones if possible, or else the model's own."""
    predictor = demo.model
    if rows := demo.held_out():
        return "Try a held-out picture", [row["image"] for row in rows]
    if isinstance(predictor.inner, Model):
        return "Try one of the model's samples", predictor.sample(EXAMPLES)
    shape = EXAMPLES, predictor.inner.settings.code_length
    bits = np.random.default_rng(0).integers(2, size=shape)
    return "Try a random code's picture", predictor.decode(bits)
