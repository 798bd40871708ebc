"""SQLite, for what would not fit in memory when a source has millions of rows."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from vlrepro.errors import UserError


@contextmanager
def database(path: Path, script: str) -> Iterator[sqlite3.Connection]:
    """Each statement commits itself. Threads that share the connection must take turns."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path, isolation_level=None, check_same_thread=False)) as db:
            db.executescript(script)
            yield db
    except sqlite3.Error as error:
        raise UserError(
            f"{path.parent}: {error}. If the disk is full, free some space and run this again; "
            "otherwise delete that folder."
        ) from None
