"""The MLflow store: the user's server, or a SQLite file at the DVC root."""

import os
import sqlite3
from contextlib import closing
from pathlib import Path

from filelock import FileLock
from mlflow import MlflowClient

from vlrepro.provenance import lasting_root

_STORED_LOCATIONS = {
    "experiments": "artifact_location",
    "runs": "artifact_uri",
    "logged_models": "artifact_location",
}


def store_lock() -> FileLock:
    return FileLock(lasting_root() / "work" / ".mlflow.lock")


def open_store(family: str) -> tuple[MlflowClient, str]:
    """A client, and the id of the experiment that this family's runs go to."""
    name = os.environ.get("MLFLOW_EXPERIMENT_NAME") or family
    root = lasting_root()
    own_uri = f"sqlite:///{root / 'mlflow.db'}"
    uri = os.environ.get("MLFLOW_TRACKING_URI") or own_uri
    # Two processes that create the database together corrupt its schema.
    with store_lock():
        client = MlflowClient(uri)
        experiment = client.get_experiment_by_name(name)
        if uri == own_uri:
            _follow_move(root)
        if experiment is None:
            location = str(root / "mlruns" / family) if uri.startswith("sqlite:") else None
            return client, client.create_experiment(name, location)
        if experiment.lifecycle_stage == "deleted":
            client.restore_experiment(experiment.experiment_id)
        return client, experiment.experiment_id


def _follow_move(root: Path) -> None:
    """MLflow stores absolute paths. After the project has moved, point them at its new place."""
    new = str(root / "mlruns")
    with closing(sqlite3.connect(root / "mlflow.db", timeout=30)) as database, database:
        for (location,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            old = str(Path(location).parent)
            if old == new or not (old.startswith("/") and old.endswith("/mlruns")):
                continue
            for table, column in _STORED_LOCATIONS.items():
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old + "/", "new": new + "/"},
                )
