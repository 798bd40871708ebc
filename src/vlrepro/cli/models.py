"""The options by which a command names a model, and how it then finds and loads that."""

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
    Option(
        metavar="[NAME=]STEP",
        help="Use a checkpoint of the current run: a step, last or best. Repeatable.",
    ),
]
TrustCode = Annotated[
    bool, Option("--trust-code", help="Run the edited code that the model carries.")
]


def stored_model(given: Path, checkpoints: list[str] | None, trust_code: bool) -> StoredModel:
    """Find a model, and warn of what has changed since it was trained.

    If it needs the code that it carries, the command starts again in that code.
    """
    before_imports()
    from vlrepro.pipeline.changes import changes_in, changes_since_draft, package_changes

    model = StoredModel.find(given, checkpoints or [])
    if code := model.code_to_run(trust_code):
        rerun_in(code, PYTHONDONTWRITEBYTECODE="1")
    doubts = model.doubts()
    if model.checkpoints:
        changes = changes_since_draft(model.config, project_of(model.checkpoints[0]))
    else:
        folder = model.folder.absolute()
        changes = changes_in(folder.parent) if folder.name == MODELS.name else []
        changes = changes or package_changes(model.config)
    if changes:
        doubts.append(f"This is the model as it was trained, and now {listed(changes, 3, '; ')}.")
    if doubts:
        say(f"Warning: {' '.join(doubts)}")
    return model


def load_predictor(model: StoredModel) -> BasePredictor:
    """Load a model's weights, which ends the start-up that `stored_model` began."""
    predictor = model.predictor()
    after_imports()
    return predictor
