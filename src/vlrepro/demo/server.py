"""Puts a family's page under a heading, and serves it to this machine alone."""

import threading
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from vlrepro.demo.model import DemoModel
from vlrepro.demo.widgets import MOST_MEGABYTES, render
from vlrepro.errors import say

_MAX_QUEUED = 8
_SECONDS_KEPT = 3600  # uploads and results are then deleted
_HEADING = """<h1>{{ card.title }}</h1><p>{{ card.summary }}</p>
<p class="note"><b>Trained on:</b> {{ data }}</p>
{% if card.limits %}<p class="note"><b>Limits:</b> {{ card.limits | join(" ") }}</p>{% endif %}"""


def serve(demo: DemoModel, port: int | None) -> None:
    """Build the model's page, and serve it until the process is stopped."""
    card = demo.family.card
    cleaning = (_SECONDS_KEPT, _SECONDS_KEPT)  # how often, and from what age
    with gr.Blocks(title=card.title, analytics_enabled=False, delete_cache=cleaning) as page:
        gr.HTML(render(_HEADING, card=card, data=demo.trained_on()), padding=False)
        demo.family.load(demo.family.page)(demo)
    # Against DNS rebinding: a website could point its own name here, and read the answers.
    host_check = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    _, url, _ = page.queue(max_size=_MAX_QUEUED, api_open=False).launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        app_kwargs={"middleware": [host_check]},
        max_file_size=f"{MOST_MEGABYTES}mb",
        run_history=False,
        enable_monitoring=False,
        footer_links=[],
        css_paths=Path(__file__).with_name("page.css"),
        quiet=True,
        prevent_thread_lock=True,
    )
    say(f"Open {url} (Ctrl-C stops the server)")
    threading.Event().wait()
