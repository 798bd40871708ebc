"""Puts what a stage leaves in `reports/` on the pipeline run's row in MLflow."""

from collections.abc import Callable
from pathlib import Path

from vlrepro.io.layout import MODELS, REPORTS, SAMPLE_FIGURES
from vlrepro.pipeline.family import Call, P
from vlrepro.pipeline.parts import whole_config
from vlrepro.pipeline.reports import read_metrics
from vlrepro.pipeline.running import tracked
from vlrepro.plotting.curves import read_all_curves
from vlrepro.tracking.relay import Run

AFFECTS_RESULTS = False


def publish(call: Call[P], run: Run) -> None:
    """With the scores and curves, since a stage that reruns alone has a row of its own."""
    files = [path for path in map(Path, call.stage.outs) if path.is_relative_to(REPORTS)]
    run.summarise(read_metrics(REPORTS), read_all_curves(REPORTS, call.networks), files)


def run_generation(call: Call[P], draw: Callable[[P], None]) -> None:
    with tracked(call) as run:
        whole_config(MODELS)
        SAMPLE_FIGURES.mkdir(parents=True, exist_ok=True)
        draw(call.params)
        publish(call, run)
