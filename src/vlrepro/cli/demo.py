"""`vlrepro demo`: serves a model's page."""

import os
import socket
import tempfile
from functools import lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Annotated

from typer import Option

from vlrepro.cli.models import Checkpoint, Model, TrustCode, load_predictor, stored_model
from vlrepro.engine.stopping import exit_on_sigterm
from vlrepro.errors import UserError
from vlrepro.families.loading import StoredModel
from vlrepro.families.registry import family_of
from vlrepro.pipeline.predicting import BasePredictor


def _require_free(port: int) -> None:
    try:
        socket.create_server(("127.0.0.1", port)).close()
    except OSError as error:
        reason = os.strerror(error.errno or 0)
        raise UserError(f"Port {port} cannot be used ({reason}). Give another as --port.") from None


def demo(
    model: Model = Path("models"),
    checkpoint: Checkpoint = None,
    port: Annotated[
        int | None, Option(min=1, max=65535, help="Default: 7860, or the next free one.")
    ] = None,
    trust_code: TrustCode = False,
) -> None:
    """Serve a page for trying a model in the browser, on 127.0.0.1."""
    stored = stored_model(model, checkpoint, trust_code)
    if not find_spec("gradio"):
        raise UserError("The page needs gradio. Run: python -m pip install 'gradio>=6.34,<7'")
    if port:
        _require_free(port)

    @lru_cache(maxsize=2)  # the two that are compared
    def at_checkpoint(name: str) -> BasePredictor:
        other = StoredModel.find(stored.project or "", [name])
        other.code_to_run(trust_code=False)
        return other.predictor()

    exit_on_sigterm()
    with tempfile.TemporaryDirectory(prefix="vlrepro-demo-") as scratch:
        # gradio reads these on import, and some would open the page or the disk to others.
        for name in [name for name in os.environ if name.startswith("GRADIO_")]:
            del os.environ[name]
        served = Path(scratch, "served")
        served.mkdir()
        os.environ.update(GRADIO_TEMP_DIR=str(served), GRADIO_ANALYTICS_ENABLED="False")
        from vlrepro.demo.model import DemoModel
        from vlrepro.demo.server import serve

        demo_model = DemoModel(
            family=family_of(stored.config),
            config=stored.config,
            model=load_predictor(stored),
            project=stored.project,
            scratch=Path(scratch),
            at_checkpoint=at_checkpoint,
        )
        serve(demo_model, port)
