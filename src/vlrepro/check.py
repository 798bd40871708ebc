"""Validates a project's params. DVC does not notice a key that no stage lists."""

from pathlib import Path

from vlrepro.errors import exit_on_error
from vlrepro.families import family_of_project, params_type
from vlrepro.params import read_params

if __name__ == "__main__":
    with exit_on_error():
        read_params(params_type(family_of_project(Path())))
