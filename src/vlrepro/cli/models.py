"""How the commands open a model."""

from pathlib import Path
from typing import Annotated

from typer import Option

from vlrepro.cli.dispatch import rerun_in
from vlrepro.engine.startup import after_imports, before_imports
from vlrepro.errors import listed, say
from vlrepro.families.loading import StoredModel
from vlrepro.io.layout import MODELS
from vlrepro.pipeline.drafts import project_of
from vlrepro.pipeline.predicting import BasePredictor

Model = Annotated[Path, Option(metavar="DIR", help="A trained model, or a checkpoint's file.")]
Checkpoint = Annotated[
    list[str] | None,
    Option(metavar="[NAME=]STEP", help="Of the current run: a step, last or best. Repeatable."),
]


def stored_model(given: Path, checkpoints: list[str] | None, trust_code: bool) -> StoredModel:
    """If the model needs its own code, the command starts again in that."""
    before_imports()
    from vlrepro.pipeline.changes import changes_in, changes_since_draft, package_changes

    model = StoredModel.find(given, checkpoints or [])
    if code := model.code_to_run(trust_code):
        rerun_in(code, PYTHONDONTWRITEBYTECODE="1")
    doubts, folder = model.doubts(), model.folder.absolute()
    if model.checkpoints:
        changes = changes_since_draft(model.config, project_of(model.checkpoints[0]))
    else:
        changes = changes_in(folder.parent) if folder.name == MODELS.name else []
        changes = changes or package_changes(model.config)
    if changes:
        doubts.append(f"This is the model as it was trained, and now {listed(changes, 3, '; ')}.")
    if doubts:
        say(f"Warning: {' '.join(doubts)}")
    return model


def opened(model: StoredModel) -> BasePredictor:
    predictor = model.predictor()
    after_imports()
    return predictor
