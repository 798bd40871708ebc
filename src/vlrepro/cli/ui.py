"""`vlrepro ui`: serves MLflow's UI."""

import os
import sys
from typing import Annotated

from typer import Option

from vlrepro.errors import UserError, say
from vlrepro.families.registry import family_of_project
from vlrepro.io.redaction import redact_urls


def ui(
    port: Annotated[int, Option(min=1, max=65535)] = 5000,
    host: Annotated[
        str, Option(help="The address to listen on. The UI has no login.")
    ] = "127.0.0.1",
) -> None:
    """Serve the MLflow UI for this project's runs."""
    family = family_of_project()
    if (server := os.environ.get("MLFLOW_TRACKING_URI", "")).startswith("http"):
        raise UserError(
            f"MLFLOW_TRACKING_URI sends runs to {redact_urls(server)}. Open that, or unset it."
        )

    from vlrepro.tracking.background import reason_for
    from vlrepro.tracking.store import open_store

    try:
        client, experiment = open_store(family.name)
    except UserError:
        raise
    except Exception as error:  # each database's driver has its own, which may quote a password
        raise UserError(
            f"MLflow's store cannot be opened ({reason_for(error)}). Check MLFLOW_TRACKING_URI "
            "and its server, or without one, the project's mlflow.db."
        ) from None
    say(f"Open http://127.0.0.1:{port}/#/experiments/{experiment}/runs (Ctrl-C stops the server)")
    # MLflow's defaults start 16 processes and take 2.5 GB.
    os.environ.setdefault("MLFLOW_SERVER_ENABLE_JOB_EXECUTION", "false")
    # As an argument, the URI would show its password to every user of the machine.
    os.environ["MLFLOW_BACKEND_STORE_URI"] = client.tracking_uri
    options = ["--workers", "1", "--host", host, "--port", str(port)]
    os.execv(sys.executable, [sys.executable, "-m", "mlflow", "server", *options])
