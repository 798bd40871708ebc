"""Looks up where, with what and for how long a project's stages ran."""

import json
import os
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mlflow import MlflowClient
from mlflow.entities import RunData

from vlrepro.config.schema import as_text
from vlrepro.io.provenance import persistent_root
from vlrepro.tracking.background import BackgroundLogger
from vlrepro.tracking.runs import (
    COMMIT,
    DIGEST,
    MACHINE,
    PACKAGES,
    PARENT,
    RESUME_CHANGES,
    SECONDS,
    as_params,
    digest,
)
from vlrepro.tracking.store import file_uri, find_experiment, named_uri, probe_server


def _agrees(run: RunData, params: Mapping[str, Any]) -> bool:
    def is_same(key: str, text: str) -> bool:
        if DIGEST + key in run.tags:
            return run.tags[DIGEST + key] == digest(params[key])
        with suppress(ValueError, KeyError):  # 1 in params.yaml may have been logged as 1.0
            logged = run.params[key]
            return logged in (text, as_text(params[key])) or json.loads(logged) == params[key]
        return False

    return all(is_same(*item) for item in as_params(params).items())


def _described(run: Any) -> dict[str, Any]:
    tags = run.data.tags
    return {
        "mlflow_run": run.info.run_id,
        "commit": tags.get(COMMIT),
        "machine": tags.get(MACHINE),
        "packages": json.loads(tags.get(PACKAGES, "null")),
        "seconds": json.loads(tags.get(SECONDS, "null")),
        "resumed_across": tags.get(RESUME_CHANGES),
    }


def stage_histories(
    family: str,
    params: Mapping[str, Mapping[str, Any]],
    data: Mapping[str, str],
    root: Path | None = None,
) -> dict[str, dict[str, Any]]:
    """Each stage's newest finished run with its `params` and `data` hashes. It writes nothing.

    With a `root`, the store is the file there, whatever the environment says.
    """
    variables = {} if root else os.environ
    uri, database = None if root else named_uri(), (root or persistent_root()) / "mlflow.db"
    found: dict[str, dict[str, Any]] = {}

    def look_up() -> None:
        client = MlflowClient(uri or file_uri(database))
        experiment = find_experiment(client, family, variables)
        data_of = cache(lambda run_id: client.get_run(run_id).data)
        if experiment is None:
            return
        for stage, wanted in params.items():
            query = f"tags.`vlrepro.stage` = '{stage}' AND status = 'FINISHED'"
            for run in client.search_runs([experiment.experiment_id], query):
                tags = run.data.tags
                has_data = all(tags.get(f"data.{n}.sha256", sha) == sha for n, sha in data.items())
                if has_data and _agrees(data_of(tags[PARENT]), wanted):
                    found[stage] = _described(run)
                    break

    if uri or database.is_file():
        logger = BackgroundLogger(probe_server if uri else lambda: None)
        logger.send(look_up)
        logger.close()
    return dict(found)
