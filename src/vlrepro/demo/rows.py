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


def build(exhibit: DemoModel) -> None:
    def answer(text: str) -> str:
        with serving():
            (result,) = exhibit.model.predict([parse_json_line(text, "row", json.JSONDecoder())])
        return json.dumps(result, indent=2, default=str, ensure_ascii=False)

    os.environ[SERVE_FILES_VARIABLE] = "none"
    shown: list[Any] = []
    for given in exhibit.held_out():
        with suppress(TypeError):  # such as a picture
            shown.append(
                [json.dumps({k: given[k] for k in exhibit.model.row_keys or given if k in given})]
            )
    top = gr.Column()
    row = gr.Textbox(label="A row, as JSON", lines=2)
    triggers = [gr.Button("Predict", variant="primary").click]
    result = gr.Textbox(label="Result", interactive=False)
    triggers += [examples(top, "Held-out examples", shown, [row])] if shown else []
    on(triggers, answer, [row], [result])
