"""Inputs, examples and events that behave alike on every page."""

import inspect
import io
import re
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, redirect_stderr
from pathlib import Path
from typing import Any

import gradio as gr
import jinja2
from PIL import Image

from vlrepro.errors import UserError, say

MOST_MEGABYTES = 20
AT_ONCE: Any = {"queue": False, "api_visibility": "private", "show_progress": "hidden"}
_TURN = threading.Lock()


def render(template: str, **values: Any) -> str:
    """HTML in which every value is text, also to the templates that gradio runs on it."""
    html = jinja2.Template(template, autoescape=True).render(values)
    return re.sub(r"[{}$`\\]", lambda sign: f"&#{ord(sign[0])};", html)


def _for_a_visitor(message: str) -> str:
    """Without the place that a message begins with, such as "row 1: "."""
    text = re.sub(r"^[\w ,]+: ", "", message)
    return render("{{ text }}", text=text[:1].upper() + text[1:])


@contextmanager
def _in_turn() -> Iterator[None]:
    """The model does one thing at a time, and what it says meanwhile is meant for that visitor."""
    said = io.StringIO()
    try:
        with _TURN, redirect_stderr(said):
            yield
    except UserError as error:
        raise gr.Error(_for_a_visitor(str(error)), None, print_exception=False) from None
    finally:
        for line in said.getvalue().splitlines():
            if line.startswith("Warning: "):
                gr.Warning(_for_a_visitor(line.removeprefix("Warning: ")))
            else:
                say(line)


def on(
    triggers: Sequence[Any],
    answer: Callable[..., Any],
    inputs: list[Any],
    outputs: list[Any],
    scrolls: bool = True,
) -> None:
    """`answer` returns the outputs' values, or yields them as they grow."""

    def guarded(*values: Any) -> Iterator[Any]:
        with _in_turn():
            result = answer(*values)
        steps = result if inspect.isgenerator(result) else iter([result])
        while True:
            with _in_turn():
                step = next(steps, None)
            if step is None:
                return
            yield step

    options = {"concurrency_id": "model", "api_visibility": "private", "show_progress": "minimal"}
    for trigger in triggers:  # of a slider's many moves, the last must be answered
        trigger(
            guarded,
            inputs,
            outputs,
            trigger_mode="always_last",
            scroll_to_output=scrolls,
            **options,
        )


def examples(place: Any, label: str, rows: list[list[Any]], inputs: list[Any]) -> Any:
    """Shows each row's first value in `place`. The trigger fires once a click has filled it in."""
    with place:
        firsts = [row[:1] for row in rows]
        shown = gr.Dataset(label=label, components=inputs[:1], samples=firsts, type="index")
    filled = shown.click(
        lambda n: dict(zip(inputs, rows[n], strict=True)), shown, inputs, **AT_ONCE
    )
    return filled.then


def _refusing_others(upload: Any) -> Any:
    """gradio opens a picture before the page gets it, and says only "Error" if it cannot."""
    read = upload.preprocess

    def checked(payload: Any) -> Any:
        try:
            return read(payload)
        except (OSError, ValueError, Image.DecompressionBombError):
            message = "That file cannot be read as a picture. Save it again as PNG or JPEG."
            raise gr.Error(message, None, print_exception=False) from None

    upload.preprocess = checked
    return upload


def picture_upload(label: str, height: int = 260) -> Any:
    """It gives the file as it came, which is then read as `predict` reads it."""
    options = {"sources": ["upload", "clipboard"], "elem_classes": "pixels", "buttons": []}
    return _refusing_others(
        gr.Image(label=label, type="filepath", image_mode=None, height=height, **options)
    )


def picture_result(label: str, height: int = 200, **options: Any) -> Any:
    options |= {"elem_classes": "pixels", "buttons": ["download"], "interactive": False}
    return gr.Image(label=label, format="png", height=height, **options)


def content_of(upload: str | None) -> bytes:
    if not upload:
        raise UserError("Upload a picture first, or click an example.")
    return Path(upload).read_bytes()


def lines_of(text: str | None) -> list[str]:
    return [line.strip() for line in (text or "").splitlines() if line.strip()]
