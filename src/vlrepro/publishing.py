"""Puts what lies in `reports/` on the pipeline run's row in MLflow."""

from collections.abc import Collection
from pathlib import Path

from vlrepro.curves import draw_losses, read_all_curves
from vlrepro.reports import read_metrics
from vlrepro.stages import EVALUATION_FIGURES, REPORTS
from vlrepro.tracking.runs import StageRun


def publish(run: StageRun, *files: Path, networks: Collection[str] | None = None) -> None:
    """With the scores and curves, since a stage that reruns alone has a row of its own."""
    run.summarise(read_metrics(REPORTS), read_all_curves(REPORTS, networks), files)


def publish_evaluation(
    run: StageRun, *files: Path, networks: Collection[str] | None = None
) -> None:
    draw_losses(read_all_curves(REPORTS, networks), EVALUATION_FIGURES / "losses.png")
    run.log_metrics(read_metrics(REPORTS))
    publish(run, EVALUATION_FIGURES, REPORTS / "metrics.json", *files, networks=networks)
