"""How the commands open a model."""

from pathlib import Path

from vlrepro.cli.dispatch import rerun_in
from vlrepro.families.loading import StoredModel


def stored_model(folder: Path, trust_code: bool) -> StoredModel:
    """If the model needs its own code, the command starts again in that."""
    model = StoredModel.find(folder)
    if code := model.code_to_run(trust_code):
        rerun_in(code, PYTHONDONTWRITEBYTECODE="1")
    return model
