"""Puts a family's page under a heading, and serves it to this machine alone."""

import threading
from pathlib import Path

import gradio as gr
from starlette.middleware import Middleware
from starlette.middleware.trustedhost import TrustedHostMiddleware

from vlrepro.demo.model import DemoModel
from vlrepro.demo.widgets import MOST_MEGABYTES, render
from vlrepro.errors import say

_MOST_WAITING, _SECONDS_KEPT = 8, 3600
_HEADING = """<h1>{{ card.title }}</h1><p>{{ card.summary }}</p>
<p class="note"><b>Trained on:</b> {{ data }}</p>
{% if card.limits %}<p class="note"><b>Limits:</b> {{ card.limits | join(" ") }}</p>{% endif %}"""


def serve(exhibit: DemoModel, port: int | None) -> None:
    card, cleaning = exhibit.family.card, (_SECONDS_KEPT, _SECONDS_KEPT)
    with gr.Blocks(title=card.title, analytics_enabled=False, delete_cache=cleaning) as page:
        gr.HTML(render(_HEADING, card=card, data=exhibit.trained_on()), padding=False)
        exhibit.family.load(exhibit.family.page)(exhibit)
    # Or a website could point its own name at this address, and read the answers.
    by_name = Middleware(TrustedHostMiddleware, allowed_hosts=["127.0.0.1", "localhost"])
    _, url, _ = page.queue(max_size=_MOST_WAITING, api_open=False).launch(
        server_name="127.0.0.1",
        server_port=port,
        share=False,
        app_kwargs={"middleware": [by_name]},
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
