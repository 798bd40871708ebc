"""One MLflow run per pipeline run, with a child run per stage. Tracking never fails a stage."""

import json
import os
import re
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict
from functools import wraps
from pathlib import Path
from typing import Any, Concatenate, ParamSpec

from mlflow.entities import Metric, Param, RunTag

from vlrepro.errors import first_line, say
from vlrepro.files import hash_file, hash_value
from vlrepro.provenance import git_commit, hash_package
from vlrepro.schema import flatten
from vlrepro.tracking.store import open_store, store_lock

P = ParamSpec("P")
_SECONDS_BETWEEN_FLUSHES = 5
_STAGES = ("download", "preprocess", "encode", "train", "evaluate", "generate")
_DATA_FOLDERS = ("raw", "prepared", "encoded")


def tolerant(
    action: "Callable[Concatenate[StageRun, P], None]",
) -> "Callable[Concatenate[StageRun, P], None]":
    """After the first failure, warn once and track no more, so a dead server costs one wait."""

    @wraps(action)
    def attempt(run: "StageRun", /, *args: P.args, **kwargs: P.kwargs) -> None:
        if run.failed:
            return
        try:
            action(run, *args, **kwargs)
        except Exception as error:
            run.failed = True
            say(
                f"Warning: MLflow failed ({first_line(error)}). This stage goes on untracked; "
                "its results still reach models/ and reports/."
            )

    return attempt


class StageRun:
    def __init__(self, family: str, stage: str, params: Any) -> None:
        self.family, self.stage, self.failed = family, stage, False
        self._params = flatten(asdict(params))
        self._buffer: list[Metric] = []
        self._flushed = time.monotonic()

    @tolerant
    def start(self, own_params: Mapping[str, Any], resume_key: str | None) -> None:
        self.client, self.experiment_id = open_store(self.family)
        # Or two stages that start together would each make a parent.
        with store_lock():
            self._join_pipeline_run(own_params, resume_key)

    def _join_pipeline_run(self, own_params: Mapping[str, Any], resume_key: str | None) -> None:
        tags = {"mlflow.source.name": "dvc.yaml", "mlflow.source.git.commit": git_commit()}
        tags["dvc.experiment"] = os.environ.get("DVC_EXP_NAME")
        self._tags = {name: value for name, value in tags.items() if value}
        earlier = self._newest({"vlrepro.resume_key": resume_key}) if resume_key else None
        if earlier and earlier.info.status != "FINISHED":
            self.run_id = earlier.info.run_id
            self.parent_id = earlier.data.tags["mlflow.parentRunId"]
            if self._parent_params() != _as_text(self._params):
                # Params of other stages changed meanwhile, so this is now another pipeline run.
                self.parent_id = self._find_or_create_parent()
                self.client.set_tag(self.run_id, "mlflow.parentRunId", self.parent_id)
        else:
            self.parent_id = self._find_or_create_parent()
            own_tags = {"mlflow.parentRunId": self.parent_id, "vlrepro.stage": self.stage}
            if resume_key:
                own_tags["vlrepro.resume_key"] = resume_key
            self.run_id = self._create(self.stage, own_tags, flatten(own_params))
        for run_id in (self.run_id, self.parent_id):
            self.client.update_run(run_id, "RUNNING")

    def _parent_params(self) -> dict[str, str]:
        return self.client.get_run(self.parent_id).data.params

    def _newest(self, tags: Mapping[str, str]) -> Any:
        query = " AND ".join(f"tags.`{name}` = '{value}'" for name, value in tags.items())
        return next(iter(self.client.search_runs([self.experiment_id], query, max_results=1)), None)

    def _find_or_create_parent(self) -> str:
        """Stages share a parent while params and code are equal and they come in order."""
        identity = {"vlrepro.pipeline": hash_value([self._params, hash_package()])[:16]}
        if parent := self._newest(identity):
            query = f"tags.`mlflow.parentRunId` = '{parent.info.run_id}' AND status = 'FINISHED'"
            siblings = self.client.search_runs([self.experiment_id], query)
            finished = [run.data.tags["vlrepro.stage"] for run in siblings]
            if all(done != self.stage and _rank(done) <= _rank(self.stage) for done in finished):
                return parent.info.run_id
        return self._create(self._tags.get("dvc.experiment"), identity, self._params)

    def _create(self, name: str | None, tags: dict[str, str], params: Mapping[str, Any]) -> str:
        run = self.client.create_run(self.experiment_id, tags=self._tags | tags, run_name=name)
        self.client.log_batch(run.info.run_id, params=[Param(*p) for p in _as_text(params).items()])
        return run.info.run_id

    @tolerant
    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        self._buffer += _as_metrics(metrics, step)
        if time.monotonic() - self._flushed >= _SECONDS_BETWEEN_FLUSHES:
            self._flush()

    @tolerant
    def fill_in(self, history: Sequence[Mapping[str, float]]) -> None:
        """Log the points of a resumed run that a kill took before they were sent."""
        for name in {name for row in history for name in row} - {"step"}:
            logged = {point.step for point in self.client.get_metric_history(self.run_id, name)}
            for row in history:
                if name in row and row["step"] not in logged:
                    self._buffer += _as_metrics({name: row[name]}, int(row["step"]))

    def _flush(self) -> None:
        self.client.log_batch(self.run_id, metrics=self._buffer)
        self._buffer, self._flushed = [], time.monotonic()

    @tolerant
    def log_file(self, path: Path, folder: str | None = None) -> None:
        self.client.log_artifact(self.run_id, str(path), folder)

    @tolerant
    def summarise(
        self,
        metrics: Mapping[str, Any],
        curves: Mapping[str, Mapping[str, Mapping[int, float]]],
        reports: Iterable[Path],
    ) -> None:
        """Put results on the parent, whose one row then describes the whole pipeline run.

        `curves` are by network, column and step. They are read from the reports, so a network that
        DVC took from its cache has them too.
        """
        if not self.client.get_run(self.parent_id).data.metrics:
            points = _as_metrics(metrics, 0)
            for network, columns in curves.items():
                for column in ("train_loss", "valid_loss"):
                    for step, value in columns.get(column, {}).items():
                        points += _as_metrics({network: {column: value}}, step)
            self.client.log_batch(self.parent_id, metrics=points)
        for report in reports:
            for file in report.iterdir() if report.is_dir() else [report]:
                self.client.log_artifact(self.parent_id, str(file))

    @tolerant
    def finish(self, status: str) -> None:
        self._flush()
        # The folders of later stages may be left over from another run.
        folders = _DATA_FOLDERS[: _rank(self.stage) + 1]
        manifests = {name: Path("data", name, "manifest.json") for name in folders}
        hashes = [
            RunTag(f"data.{name}.sha256", hash_file(manifest))
            for name, manifest in manifests.items()
            if manifest.is_file()
        ]
        for run_id in (self.run_id, self.parent_id):
            self.client.log_batch(run_id, tags=hashes)
            self.client.set_terminated(run_id, status)


def _rank(stage: str) -> int:
    return _STAGES.index(stage.partition("@")[0])


def _as_text(params: Mapping[str, Any]) -> dict[str, str]:
    longest = 6000  # MLflow's limit
    return {
        name: (value if isinstance(value, str) else json.dumps(value, ensure_ascii=False))[:longest]
        for name, value in params.items()
    }


def _as_metrics(metrics: Mapping[str, Any], step: int) -> list[Metric]:
    now = int(time.time() * 1000)
    return [
        Metric(re.sub(r"[^\w. /-]", "_", name), float(value), now, step)
        for name, value in flatten(metrics).items()
        if isinstance(value, int | float)
    ]


@contextmanager
def track(
    family: str, stage: str, params: Any, *sections: str, resume_key: str | None = None
) -> Iterator[StageRun]:
    """Track a stage that uses the given `sections` of `params`, as dotted keys.

    An unfinished run with the same `resume_key` is continued.
    """
    own_params = {
        name: value
        for name, value in flatten(asdict(params)).items()
        if any(f"{name}.".startswith(f"{section}.") for section in sections)
    }
    run = StageRun(family, stage, params)
    run.start(own_params, resume_key)
    status = "KILLED"
    try:
        yield run
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        run.finish(status)
