import shutil
from functools import cache

import pytest

from support import commit, new_project, run


@pytest.fixture(scope="session")
def smoke_of(tmp_path_factory):
    """A family's smoke preset, run and committed. Tests that change it take a `copy`."""

    @cache
    def made(family):
        folder = new_project(tmp_path_factory.mktemp(family), family)
        # An inherited run id must not capture the stages' runs.
        run(folder, "dvc", "repro", MLFLOW_RUN_ID="0" * 32)
        commit(folder)
        return folder

    return made


@pytest.fixture(scope="session")
def smoke(smoke_of):
    return smoke_of("text-to-image")


@pytest.fixture(scope="module")
def project(smoke):
    """Another family's tests override this."""
    return smoke


@pytest.fixture
def copy(project, tmp_path):
    ignored = shutil.ignore_patterns("mlruns", "work")
    return shutil.copytree(project, tmp_path / "copy", symlinks=True, ignore=ignored)
