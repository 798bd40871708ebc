"""Logs a model folder so that `mlflow.pyfunc.load_model` opens it."""

import os
import warnings
from collections.abc import Iterable, Mapping
from importlib.metadata import version
from pathlib import Path
from typing import Any

import mlflow
from mlflow.entities import LoggedModelOutput
from mlflow.models import ModelSignature
from mlflow.types import ColSpec, DataType, Schema
from mlflow.types.schema import AnyType, Array

from vlrepro.config.schema import flatten
from vlrepro.tracking import pyfunc_model
from vlrepro.tracking.runs import StageRun, in_background

# What loading any model takes, beside the packages that its predictor imports.
_NEEDED_TO_LOAD = ("mlflow", "pandas", "pillow", "pydantic", "rich", "ruamel.yaml", "sentencepiece")


def _column(name: str, kind: str) -> ColSpec:
    """A type that ends in "?" marks an optional column, and one in "[]" a column of lists."""
    plain: Any = AnyType() if kind.startswith("any") else DataType[kind.rstrip("[]?")]
    values = Array(plain) if "[]" in kind else plain
    return ColSpec(values, name, required=not kind.endswith("?"))


def _schema(columns: Mapping[str, str]) -> Schema:
    return Schema([_column(*column) for column in columns.items()])


@in_background
def log_model(
    run: StageRun,
    folder: Path,
    inputs: Mapping[str, str],
    outputs: Mapping[str, str],
    settings: Mapping[str, Any],
    code: Iterable[Path],
    packages: Iterable[str],
) -> None:
    """The model is named after its family and carries the code that runs it."""
    os.environ.pop("MLFLOW_RUN_ID", None)
    mlflow.set_tracking_uri(run.client.tracking_uri)
    mlflow.set_experiment(experiment_id=run.experiment_id)
    # It warns that there is no input example, with which it would load and run the model again.
    with mlflow.start_run(run.run_id), warnings.catch_warnings(action="ignore"):
        logged = mlflow.pyfunc.log_model(
            name=run.family,
            python_model=pyfunc_model.__file__,
            artifacts={"model": str(folder)},
            code_paths=list(map(str, code)),
            signature=ModelSignature(_schema(inputs), _schema(outputs)),
            # Without a build's suffix such as "+cpu", which only its own index serves.
            pip_requirements=[
                f"{name}=={version(name).partition('+')[0]}"
                for name in sorted({*_NEEDED_TO_LOAD, *packages})
            ],
            params=flatten(settings),
        )
    run.client.log_outputs(run.parent_id, [LoggedModelOutput(logged.model_id, step=0)])
