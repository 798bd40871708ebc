"""The page on which a visitor asks a question about a picture."""

import re
from collections.abc import Iterator
from string import ascii_uppercase
from typing import Any

import gradio as gr
from PIL import ImageDraw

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
from vlrepro.families.reasoning.questions import MOST_CHOICES, Sentence, as_text, names_of
from vlrepro.families.reasoning.regions import BACKGROUND
from vlrepro.families.reasoning.scenes import make_scene
from vlrepro.pipeline.predicting import Row
from vlrepro.plotting.figures import font_of

_SHOWN_SIDE = 512
_OBJECT = re.compile(r"(.+?):" + r"[\s,]+(-?\d+\.?\d*)" * 4)


def _generated(exhibit: DemoModel) -> Iterator[Row]:
    for number in range(EXAMPLES):
        scene, records = make_scene(exhibit.default_params().scenes, 0, "test", number)
        boxes = [thing.box for thing in scene.things]
        yield {**records[number % len(records)], "image": scene.draw(), "boxes": boxes}


def _typed(*sentences: Sentence) -> str:
    return "\n".join(" ".join(map(str, words)) for words in sentences)


def _example(row: Row, exhibit: DemoModel) -> list[str]:
    """Fills the page's fields. A model that sees no box gets names in place of tags."""
    texts = [row["question"]], row["answer_choices"], row["rationale_choices"]
    picture = exhibit.example_picture(row["image"])
    if not (exhibit.model.max_objects and row["boxes"]):
        names = names_of(row["objects"], "the example")
        return [picture, *("\n".join(as_text(s, names) for s in text) for text in texts), ""]
    objects = zip(row["objects"], row["boxes"], strict=False)
    return [
        picture,
        *(_typed(*text) for text in texts),
        "\n".join(f"{name}: {' '.join(f'{x:.0f}' for x in box[:4])}" for name, box in objects),
    ]


def _objects(text: str) -> dict[str, Any]:
    found = [_OBJECT.fullmatch(line) for line in lines_of(text)]
    if None in found:
        raise UserError(
            f"Line {found.index(None) + 1} of the objects is not a name and four numbers. Write it "
            "like “cup: 10 20 60 80”."
        )
    boxes = [[*map(float, match.groups()[1:])] for match in found if match]
    return {"objects": [match[1] for match in found if match], "boxes": boxes} if found else {}


def _choices(text: str, name: str) -> list[str]:
    if not 2 <= len(lines := lines_of(text)) <= MOST_CHOICES:
        raise UserError(
            f"Give from 2 to {MOST_CHOICES} {name}, one on each line. There are {len(lines)}."
        )
    return lines


def _with_tags(content: bytes, boxes: list[list[float]]) -> Any:
    image = open_user_image(content, BACKGROUND, None, "picture")
    scale = _SHOWN_SIDE / max(image.size)
    image = image.resize((max(round(image.width * scale), 1), max(round(image.height * scale), 1)))
    pen = ImageDraw.Draw(image)
    for number, box in enumerate(boxes):
        (left, right), (top, bottom) = (sorted(scale * x for x in box[n::2]) for n in range(2))
        pen.rectangle((left, top, right, bottom), outline="#0072b2", width=3)
        pen.text(
            (left + 4, top + 2),
            f"[{number}]",
            "white",
            font_of(24),
            stroke_width=3,
            stroke_fill="#0072b2",
        )
    return image


def build(exhibit: DemoModel) -> None:
    def ask(
        upload: str | None, question: str, answers: str, reasons: str, objects: str, truncate: bool
    ) -> list[Any]:
        row = {"image": content_of(upload), "question": question or "", **_objects(objects)}
        row["answer_choices"] = _choices(answers, "answers")
        row["rationale_choices"] = _choices(reasons, "reasons") if lines_of(reasons) else None
        (result,), shown = exhibit.model.predict([row | {"truncate": truncate}]), []
        for kind in ("answer", "rationale"):
            shares = zip(
                ascii_uppercase,
                row[f"{kind}_choices"] or [],
                result.get(f"{kind}_probabilities", []),
                strict=False,
            )
            bars = {f"{letter}. {text}": share for letter, text, share in shares}
            shown.append(gr.update(value=bars or None, visible=bool(bars)))
        boxes = row.get("boxes", [])
        return [*shown, gr.update(value=_with_tags(row["image"], boxes), visible=bool(boxes))]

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
    rows = (held_out := exhibit.held_out()) or list(_generated(exhibit))
    label = "Try a held-out question" if held_out else "Try a generated scene"
    clicked = examples(top, label, [_example(row, exhibit) for row in rows], inputs)
    on([button.click, inputs[1].submit, clicked], ask, [*inputs, truncate], outputs)
