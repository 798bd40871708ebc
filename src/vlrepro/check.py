"""What `make repro` does before DVC, which may find no stage to run.

DVC does not notice a key that no stage lists, nor that the project has moved.
"""

import sqlite3
from contextlib import suppress
from pathlib import Path

from vlrepro.errors import exit_on_error
from vlrepro.families import family_of_project, params_type
from vlrepro.params import read_params
from vlrepro.provenance import lasting_root
from vlrepro.tracking.moves import follow_move

if __name__ == "__main__":
    with exit_on_error():
        read_params(params_type(family_of_project(Path())))
        with suppress(sqlite3.Error):  # the stages report what is wrong with the store
            follow_move(lasting_root())
