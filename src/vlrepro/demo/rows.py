"""The page of a family that has none of its own: a row of JSON in, and its result out."""

import json
import os
from contextlib import suppress
from typing import Any

import gradio as gr

from vlrepro.demo.model import DemoModel
from vlrepro.demo.widgets import examples, on
from vlrepro.io.serving import SERVE_FILES_VARIABLE, serving
from vlrepro.io.textfiles import parse_json_line


def build(demo: DemoModel) -> None:
    """Lay out a text box for a row, with held-out rows as examples."""

    def answer(text: str) -> str:
        with serving():
            (result,) = demo.model.predict([parse_json_line(text, "row", json.JSONDecoder())])
        return json.dumps(result, indent=2, default=str, ensure_ascii=False)

    os.environ[SERVE_FILES_VARIABLE] = "none"
    shown: list[Any] = []
    for given in demo.held_out():
        with suppress(TypeError):  # a value that JSON cannot hold, such as a picture
            keys = demo.model.row_keys or given
            shown.append([json.dumps({key: given[key] for key in keys if key in given})])
    top = gr.Column()
    row = gr.Textbox(label="A row, as JSON", lines=2)
    triggers = [gr.Button("Predict", variant="primary").click]
    result = gr.Textbox(label="Result", interactive=False)
    if shown:
        triggers.append(examples(top, "Held-out examples", shown, [row]))
    on(triggers, answer, [row], [result])
