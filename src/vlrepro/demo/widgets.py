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
# The options of an event that needs no model, and so skips the queue.
AT_ONCE: Any = {"queue": False, "api_visibility": "private", "show_progress": "hidden"}
_MODEL_LOCK = threading.Lock()


def render(template: str, **values: Any) -> str:
    """Fill in HTML, with each value escaped for HTML and for the templates that gradio runs."""
    html = jinja2.Template(template, autoescape=True).render(values)
    return re.sub(r"[{}$`\\]", lambda sign: f"&#{ord(sign[0])};", html)


def _for_a_visitor(message: str) -> str:
    """Escape a message for the page, and drop the place that it begins with, such as `row 1:`."""
    text = re.sub(r"^[\w ,]+: ", "", message)
    return render("{{ text }}", text=text[:1].upper() + text[1:])


@contextmanager
def _using_model() -> Iterator[None]:
    """Give one visitor the model, and show them the errors and warnings that come meanwhile."""
    said = io.StringIO()
    try:
        with _MODEL_LOCK, redirect_stderr(said):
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
    """Call `answer` with the inputs' values whenever a trigger fires.

    It returns the outputs' values, or yields them as they grow.
    """

    def guarded(*values: Any) -> Iterator[Any]:
        with _using_model():
            result = answer(*values)
        steps = result if inspect.isgenerator(result) else iter([result])
        while True:
            with _using_model():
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
    """Show each row's first value in `place`, as an example to click.

    Return a trigger that fires once a click has put its row into `inputs`.
    """
    with place:
        firsts = [row[:1] for row in rows]
        shown = gr.Dataset(label=label, components=inputs[:1], samples=firsts, type="index")
    filled = shown.click(
        lambda n: dict(zip(inputs, rows[n], strict=True)), shown, inputs, **AT_ONCE
    )
    return filled.then


def _explain_unreadable(upload: Any) -> Any:
    """Make an upload explain a file that is no picture, where gradio would only say `Error`."""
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
    """Make an image input that gives the uploaded file unchanged, as `predict` would read it."""
    options = {"sources": ["upload", "clipboard"], "elem_classes": "pixels", "buttons": []}
    return _explain_unreadable(
        gr.Image(label=label, type="filepath", image_mode=None, height=height, **options)
    )


def picture_result(label: str, height: int = 200, **options: Any) -> Any:
    """Make an image output, with a button to download it as a PNG."""
    options |= {"elem_classes": "pixels", "buttons": ["download"], "interactive": False}
    return gr.Image(label=label, format="png", height=height, **options)


def content_of(upload: str | None) -> bytes:
    """Read an uploaded picture, or ask the visitor for one."""
    if not upload:
        raise UserError("Upload a picture first, or click an example.")
    return Path(upload).read_bytes()


def lines_of(text: str | None) -> list[str]:
    """Split a text box into its lines that are not blank."""
    return [line.strip() for line in (text or "").splitlines() if line.strip()]
