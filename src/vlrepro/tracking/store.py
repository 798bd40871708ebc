"""The MLflow store: the user's server, or a SQLite file at the DVC root."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from vlrepro.provenance import lasting_root
from vlrepro.tracking.moves import follow_move


def store_lock() -> FileLock:
    return FileLock(lasting_root() / "work" / ".mlflow.lock")


def open_store(family: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that this family's runs go to."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or family
    root = lasting_root()
    own_uri = _uri(root / "mlflow.db")
    uri = os.environ.get("MLFLOW_TRACKING_URI") or own_uri
    # Two processes that create the database together corrupt its schema.
    with store_lock():
        if uri == own_uri:
            _create_whole(root / "mlflow.db")
            follow_move(root)
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            location = str(root / "mlruns" / family) if uri.startswith("sqlite:") else None
            return client, client.create_experiment(name, location)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id


@contextmanager
def time_to_upload(path: Path) -> Iterator[None]:
    """A server answers an upload only when it has stored it, so large files get longer."""
    name = "MLFLOW_HTTP_REQUEST_TIMEOUT"
    usual, size = os.environ[name], sum(f.stat().st_size for f in [path, *path.rglob("*")])
    os.environ[name] = str(int(usual) + size // 2**21)
    try:
        yield
    finally:
        os.environ[name] = usual


def _uri(database: Path) -> str:
    return f"sqlite:///{database}"


def _create_whole(database: Path) -> None:
    """MLflow takes seconds to build its tables, and can never open a half-built database."""
    if not database.exists():
        for leftover in database.parent.glob(f"{database.name}.partial*"):
            leftover.unlink()
        partial = database.with_name(f"{database.name}.partial{time.time_ns()}")
        MlflowClient(_uri(partial)).search_experiments()
        partial.rename(database)
