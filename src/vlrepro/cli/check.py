"""Repairs the paths of a project that has moved. `make repro` runs this before DVC."""

import sqlite3
from contextlib import suppress

from vlrepro.io.layout import FINGERPRINTS, LINKS
from vlrepro.io.provenance import persistent_root
from vlrepro.tracking.moves import follow_move

if __name__ == "__main__":
    with suppress(sqlite3.Error):  # the stages report what is wrong with the store
        follow_move(persistent_root())
    # DVC fails on a link to a folder that has moved. Without this file, `link` runs again.
    if not all(link.exists() for link in LINKS.glob("*")):
        (FINGERPRINTS / "local").unlink(missing_ok=True)
