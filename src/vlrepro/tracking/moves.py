"""Mends the absolute paths in `mlflow.db` after a project has moved. It does without MLflow."""

import sqlite3
from contextlib import closing
from pathlib import Path

_STORED_LOCATIONS = [
    ("experiments", "artifact_location"),
    ("runs", "artifact_uri"),
    ("logged_models", "artifact_location"),
    ("model_versions", "storage_location"),
]


def follow_move(root: Path) -> None:
    """Point every location under an earlier `mlruns/` to the one in `root`."""
    if not (root / "mlflow.db").is_file():
        return
    new = str(root / "mlruns")
    with closing(sqlite3.connect(root / "mlflow.db", timeout=30)) as database, database:
        for (location,) in database.execute("SELECT artifact_location FROM experiments").fetchall():
            old = str(Path(location).parent)
            if old == new or not (old.startswith("/") and old.endswith("/mlruns")):
                continue
            for table, column in _STORED_LOCATIONS:
                database.execute(
                    f"UPDATE {table} SET {column} = :new || substr({column}, length(:old) + 1) "
                    f"WHERE substr({column}, 1, length(:old)) = :old",
                    {"old": old + "/", "new": new + "/"},
                )
