"""The page on which a visitor asks a question about a picture."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase
from typing import Any

import gradio as gr
from PIL import Image, ImageDraw

from vlrepro.data.user_images import open_user_image
from vlrepro.demo.model import EXAMPLES, DemoModel
from vlrepro.demo.widgets import (
    content_of,
    examples,
    lines_of,
    on,
    picture_result,
    picture_upload,
)
from vlrepro.errors import UserError
from vlrepro.families.reasoning.questions import MOST_CHOICES, Sentence, as_text, name_objects
from vlrepro.families.reasoning.scenes import make_scene
from vlrepro.families.reasoning.sources import BACKGROUND
from vlrepro.pipeline.predicting import Row
from vlrepro.plotting.figures import font_of

_SHOWN_SIDE = 512
_BOX_COLOUR = "#0072b2"
_OBJECT_LINE = re.compile(r"(.+?):" + r"[\s,]+(-?\d+\.?\d*)" * 4)


def build(demo: DemoModel) -> None:
    """Lay out the page."""

    def ask(
        upload: str | None, question: str, answers: str, reasons: str, objects: str, truncate: bool
    ) -> list[Any]:
        row = {
            "image": content_of(upload),
            "question": question or "",
            **_read_objects(objects),
            "answer_choices": _read_choices(answers, "answers"),
            "rationale_choices": _read_choices(reasons, "reasons") if lines_of(reasons) else None,
            "truncate": truncate,
        }
        (result,) = demo.model.predict([row])
        boxes = row.get("boxes", [])
        return [
            _bars(row["answer_choices"], result["answer_probabilities"]),
            _bars(row["rationale_choices"] or [], result.get("rationale_probabilities", [])),
            gr.update(value=_with_boxes(row["image"], boxes), visible=bool(boxes)),
        ]

    top = gr.Column()
    with gr.Row():
        with gr.Column():
            inputs = [
                picture_upload("Picture", 200),
                gr.Textbox(label="Question", max_lines=1),
                gr.Textbox(label="Answers", info="Two or more, one on each line.", lines=4),
                gr.Textbox(label="Reasons", info="Likewise, or none.", lines=4),
                gr.Textbox(
                    label="Objects",
                    info="Optional: a name, then left, top, right and bottom in pixels, "
                    "as in “cup: 10 20 60 80”. In the texts, [0] is the first.",
                    lines=2,
                ),
            ]
            truncate = gr.Checkbox(label="Truncate", info="Cut what the model cannot read whole.")
            button = gr.Button("Ask", variant="primary")
        with gr.Column():
            outputs = [
                gr.Label(label="Answer", show_heading=False),
                gr.Label(label="Reason, given that answer", show_heading=False, visible=False),
                picture_result("Objects", 300, visible=False),
            ]
    if rows := demo.held_out():
        label = "Try a held-out question"
    else:
        rows, label = list(_generated_rows(demo)), "Try a generated scene"
    clicked = examples(top, label, [_as_fields(row, demo) for row in rows], inputs)
    on([button.click, inputs[1].submit, clicked], ask, [*inputs, truncate], outputs)


# What a visitor types


def _read_objects(text: str) -> dict[str, Any]:
    """Return a row's `objects` and `boxes`, or neither if the text is blank."""
    classes, boxes = [], []
    for number, line in enumerate(lines_of(text), start=1):
        if not (found := _OBJECT_LINE.fullmatch(line)):
            raise UserError(
                f"Line {number} of the objects is not a name and four numbers. Write it "
                "like “cup: 10 20 60 80”."
            )
        name, *sides = found.groups()
        classes.append(name)
        boxes.append([float(side) for side in sides])
    return {"objects": classes, "boxes": boxes} if boxes else {}


def _read_choices(text: str, name: str) -> list[str]:
    lines = lines_of(text)
    if not 2 <= len(lines) <= MOST_CHOICES:
        raise UserError(
            f"Give from 2 to {MOST_CHOICES} {name}, one on each line. There are {len(lines)}."
        )
    return lines


# The results


def _bars(choices: Sequence[str], probabilities: Sequence[float]) -> Any:
    """Show each choice's probability. Letters keep equal choices apart."""
    lettered = zip(ascii_uppercase, choices, probabilities, strict=False)
    bars = {f"{letter}. {text}": probability for letter, text, probability in lettered}
    return gr.update(value=bars or None, visible=bool(bars))


def _with_boxes(content: bytes, boxes: list[list[float]]) -> Image.Image:
    """Return the uploaded picture with each box and its tag."""
    image = open_user_image(content, BACKGROUND, None, "picture")
    scale = _SHOWN_SIDE / max(image.size)
    image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    pen = ImageDraw.Draw(image)
    for number, box in enumerate(boxes):
        left, top, right, bottom = (scale * side for side in box)
        pen.rectangle((left, top, right, bottom), outline=_BOX_COLOUR, width=3)
        corner, tag = (left + 4, top + 2), f"[{number}]"
        pen.text(corner, tag, "white", font_of(24), stroke_width=3, stroke_fill=_BOX_COLOUR)
    return image


# The examples


def _generated_rows(demo: DemoModel) -> Iterator[Row]:
    for number in range(EXAMPLES):
        scene, records = make_scene(demo.default_params().scenes, 0, "test", number)
        boxes = [thing.box for thing in scene.things]
        yield {**records[number % len(records)], "image": scene.draw(), "boxes": boxes}


def _as_fields(row: Row, demo: DemoModel) -> list[str]:
    """Return a row as the page's fields. A model that sees no box gets names in place of tags."""
    picture = demo.example_picture(row["image"])
    texts: list[list[Sentence]] = [
        [row["question"]],
        row["answer_choices"],
        row["rationale_choices"],
    ]
    if not (demo.model.max_objects and row["boxes"]):
        names = name_objects(row["objects"], "the example")
        named = ["\n".join(as_text(sentence, names) for sentence in text) for text in texts]
        return [picture, *named, ""]
    tagged = ["\n".join(" ".join(map(str, sentence)) for sentence in text) for text in texts]
    objects = [
        f"{name}: " + " ".join(f"{side:.0f}" for side in box[:4])
        for name, box in zip(row["objects"], row["boxes"], strict=False)
    ]
    return [picture, *tagged, "\n".join(objects)]
