"""The page on which a visitor's captions are ranked, and a writer's are written."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import gradio as gr

from vlrepro.data.user_images import find_user_image
from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import content_of, examples, lines_of, on, picture_upload, render
from vlrepro.errors import UserError
from vlrepro.families.captioner.model import Captioner, per_word
from vlrepro.families.captioner.scenes import make_scene
from vlrepro.pipeline.predicting import Row

_MAX_CAPTIONS, _CAPTIONS_PER_EXAMPLE = 20, 3
_RANKING = """{% for total, words in ranked %}
<b>{{ loop.index }}. Score: {{ total | round(1) + 0 }}</b>
<div class="words">{% for word, score in words %}
<span style="background: rgb(213 94 0 / {{ [-score / 12, 0.7] | min }})">{{ word }}
<small>{{ score | round(1) + 0 }}</small></span>{% endfor %}</div>{% endfor %}
<p class="note">Scores are log-probabilities. The darker a word, the more it surprises.</p>"""


def build(demo: DemoModel) -> None:
    """Lay out the page."""
    predictor = demo.model

    def rank(upload: str | None, text: str) -> str:
        image, lines = content_of(upload), lines_of(text)
        if not 0 < len(lines) <= _MAX_CAPTIONS:
            raise UserError(f"Type from 1 to {_MAX_CAPTIONS} captions, one on each line.")
        scored = _word_scores(predictor.inner, image, lines)
        ranked = [(sum(score for _, score in words), words) for words in scored]
        return render(_RANKING, ranked=sorted(ranked, reverse=True))

    def write(upload: str | None, text: str) -> list[str]:
        lines = [predictor.caption(content_of(upload)), *lines_of(text)][:_MAX_CAPTIONS]
        text = "\n".join(dict.fromkeys(lines))
        return [text, rank(upload, text)]

    top = gr.Column()
    with gr.Row():
        with gr.Column():
            picture = picture_upload("Picture")
            captions = gr.Textbox(label="Captions", info="One on each line.", lines=3)
            rank_button = gr.Button("Rank", variant="primary")
            write_button = gr.Button("Write a caption", visible=predictor.inner.writes)
        with gr.Column():
            ranking = gr.HTML('<p class="note">Click an example, or give your own.</p>')
    label, shown = _examples(demo)
    on([write_button.click], write, [picture, captions], [captions, ranking])
    clicked = examples(top, label, shown, [picture, captions])
    on([rank_button.click, clicked], rank, [picture, captions], [ranking])


def _word_scores(
    model: Captioner, image: Any, captions: list[str]
) -> list[list[tuple[str, float]]]:
    """Return each caption's words, with their log-probabilities."""
    place = "row 1"
    image = find_user_image(image, Path(), place)
    readings = model.read_captions(captions, place)
    _, features = model.encode_image(image, place)
    scored = []
    for reading, per_token in zip(readings, model.score(features, readings), strict=True):
        words = [word.text for word in reading.words]
        scored.append(list(zip(words, per_word(reading, per_token).tolist(), strict=True)))
    return scored


def _examples(demo: DemoModel) -> tuple[str, list[list[str]]]:
    """Return a label and pictures to try, each with its own caption and the next pictures'."""
    if rows := demo.held_out():
        label = "Try a held-out picture"
    else:
        label, rows = "Try a generated scene", list(_generated_rows(demo))
    texts = [" ".join(row["captions"][0].split()) for row in rows]
    shown = []
    for number, row in enumerate(rows):
        captions = (texts[number:] + texts[:number])[:_CAPTIONS_PER_EXAMPLE]
        shown.append([demo.example_picture(row["image"]), "\n".join(captions)])
    return label, shown


def _generated_rows(demo: DemoModel) -> Iterator[Row]:
    for number in range(EXAMPLES):
        scene, claims = make_scene(demo.default_params().scenes, 0, "test", number)
        yield {"image": scene.draw(), "captions": [str(claims[0])]}
