import shutil

import pytest

from support import commit, run


@pytest.fixture(scope="session")
def smoke(tmp_path_factory):
    """The smoke preset, run and committed. Tests that change it take a copy."""
    folder = tmp_path_factory.mktemp("smoke") / "my project"
    run(folder.parent, "vlrepro", "init", folder, "--preset", "smoke")
    # An inherited run id must not capture the stages' runs.
    run(folder, "dvc", "repro", MLFLOW_RUN_ID="0" * 32)
    commit(folder)
    return folder


@pytest.fixture
def copy(smoke, tmp_path):
    return shutil.copytree(
        smoke, tmp_path / "copy", symlinks=True, ignore=shutil.ignore_patterns("mlruns")
    )
