"""A sweep in MLflow: one run, with each pipeline run under it."""

from collections.abc import Mapping
from typing import Any

from mlflow.entities import Param

from vlrepro.tracking.background import BackgroundLogger
from vlrepro.tracking.runs import EXPERIMENT, PARENT, AllCurves, as_params, as_tag, summary_points
from vlrepro.tracking.store import open_store, probe_server

_SWEEP = "vlrepro.sweep"


class SweepRun:
    def __init__(self, family: str, name: str, command: str) -> None:
        self._name, self._logger = name, BackgroundLogger(probe_server)
        self._logger.send(lambda: self._start(family, command))
        self._logger.wait()

    def _newest(self, query: str) -> Any:
        return next(iter(self._client.search_runs([self._experiment], query, max_results=1)), None)

    def _start(self, family: str, command: str) -> None:
        self._client, self._experiment = open_store(family)
        tags = {_SWEEP: self._name, "mlflow.note.content": as_tag(f"    {command}")}
        run = self._newest(f"run_name = '{self._name}'")
        run = run or self._client.create_run(self._experiment, tags=tags, run_name=self._name)
        self._id = run.info.run_id
        self._client.update_run(self._id, "RUNNING")

    def _row(self, name: str, params: Mapping[str, Any]) -> Any:
        """The experiment's pipeline run. If DVC ran no stage there is none yet."""
        run = self._newest(f"run_name = '{name}'")
        if run is None:
            run = self._client.create_run(self._experiment, tags={EXPERIMENT: name}, run_name=name)
        new = [Param(*pair) for pair in as_params(params).items() if pair[0] not in run.data.params]
        self._client.log_batch(run.info.run_id, params=new)
        for tag, value in {PARENT: self._id, _SWEEP: self._name}.items():
            self._client.set_tag(run.info.run_id, tag, value)
        return run

    def add(
        self, name: str, params: Mapping[str, Any], metrics: Mapping[str, Any], curves: AllCurves
    ) -> None:
        def add() -> None:
            if not (run := self._row(name, params)).data.metrics:
                self._client.log_batch(run.info.run_id, metrics=summary_points(metrics, curves))
            self._client.set_terminated(run.info.run_id, "FINISHED")

        self._logger.send(add)

    def add_failed(self, name: str, params: Mapping[str, Any], error: str) -> None:
        def add() -> None:
            run_id = self._row(name, params).info.run_id
            self._client.set_tag(run_id, "vlrepro.error", as_tag(error))
            self._client.set_terminated(run_id, "FAILED")

        self._logger.send(add)

    def finish(self, status: str) -> None:
        self._logger.send(lambda: self._client.set_terminated(self._id, status))
        self._logger.close()
