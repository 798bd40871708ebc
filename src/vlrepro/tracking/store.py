"""The MLflow store: the user's server, or a SQLite file at the DVC root."""

import logging
import os
import time
from pathlib import Path
from typing import Any

from filelock import FileLock
from mlflow import MlflowClient
from mlflow.store.db import utils as database_utils
from mlflow.store.db.db_types import DATABASE_ENGINES
from mlflow.utils.uri import get_uri_scheme
from sqlalchemy import Engine, event

from vlrepro.io.provenance import lasting_folder, lasting_root
from vlrepro.tracking.moves import follow_move

database_utils.MAX_RETRY_COUNT = 1  # or a database that cannot be opened takes 100 s to fail
logging.getLogger(database_utils.__name__).disabled = True  # it prints each error that it raises


def store_lock() -> FileLock:
    return FileLock(lasting_root() / "work" / ".mlflow.lock")


def named_uri() -> str | None:
    """A relative database is the real project's, since an experiment's copy is deleted."""
    uri, scheme = os.environ.get("MLFLOW_TRACKING_URI"), "sqlite:///"
    if uri and uri.startswith(scheme):
        return file_uri(Path(os.path.normpath(lasting_folder() / uri.removeprefix(scheme))))
    return uri


def open_store(family: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that this family's runs go to."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or family
    root = lasting_root()
    local_uri = file_uri(root / "mlflow.db")
    uri = named_uri() or local_uri
    # Two processes that create the database together corrupt its schema.
    with store_lock():
        if uri == local_uri:
            _create_whole(root / "mlflow.db")
            follow_move(root)
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if experiment is None:
            # Without a server, MLflow's default is ./mlruns, which a sweep deletes with its copy.
            is_database = get_uri_scheme(uri) in DATABASE_ENGINES
            location = str(root / "mlruns" / family) if is_database else None
            return client, client.create_experiment(name, location)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id


def probe_server() -> None:
    """Raises if the user's server is down. A SQLite file has no outages to sit out."""
    uri = named_uri()
    if uri and not uri.startswith("sqlite:"):
        MlflowClient(uri).search_experiments(max_results=1)


def file_uri(database: Path) -> str:
    return f"sqlite:///{database}"


def _do_not_wait_for_the_disk(connection: Any, _: object) -> None:
    connection.execute("PRAGMA synchronous = OFF")


def _create_whole(database: Path) -> None:
    """MLflow takes seconds to build its tables, and can never open a half-built database."""
    if not database.exists():
        for leftover in database.parent.glob(f"{database.name}.partial*"):
            leftover.unlink()
        partial = database.with_name(f"{database.name}.partial{time.time_ns()}")
        event.listen(Engine, "connect", _do_not_wait_for_the_disk)
        try:
            MlflowClient(file_uri(partial)).search_experiments()
        finally:
            event.remove(Engine, "connect", _do_not_wait_for_the_disk)
        with partial.open("rb") as file:
            os.fsync(file)
        partial.rename(database)
