import os
import sys
from typing import Annotated

from typer import Option

from vlrepro.errors import UserError, say
from vlrepro.families.registry import family_of_project


def ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    host: Annotated[
        str, Option(help="The address to listen on. The UI has no login.")
    ] = "127.0.0.1",
) -> None:
    """Serve the MLflow UI for this project's runs."""
    family = family_of_project()
    if (server := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        raise UserError(f"MLFLOW_TRACKING_URI sends runs to {server}. Open that, or unset it.")

    from vlrepro.tracking.store import open_store

    client, experiment = open_store(family.name)
    say(f"Open http://127.0.0.1:{port}/#/experiments/{experiment}/runs (Ctrl-C stops the server)")
    # MLflow's defaults start 16 processes and take 2.5 GB.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    options = ["--backend-store-uri", client.tracking_uri, "--workers", "1"]
    options += ["--host", host, "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options])
