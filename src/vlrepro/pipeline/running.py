"""What the drivers of all stages share."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from itertools import dropwhile
from pathlib import Path
from typing import Any, cast

from vlrepro.config.params import read_yaml
from vlrepro.config.schema import flatten
from vlrepro.io.layout import MODELS, REPORTS, SAMPLE_FIGURES
from vlrepro.pipeline.dvc_yaml import frozen_stages
from vlrepro.pipeline.family import Call, P
from vlrepro.pipeline.model_store import whole_config
from vlrepro.pipeline.record import locked_stages, params_of, record_setup
from vlrepro.pipeline.reports import read_metrics
from vlrepro.plotting.curves import read_all_curves
from vlrepro.tracking.relay import Run, track

AFFECTS_RESULTS = False


class _Untracked:
    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def _params_of_frozen_stages() -> dict[str, Any]:
    """Those that have been edited since such a stage ran, with the values that it had."""
    if not (frozen := frozen_stages()):
        return {}
    locked = (each for name, each in locked_stages(Path()).items() if name.split("@")[0] in frozen)
    now = flatten(read_yaml(Path("params.yaml")))
    return {k: v for each in locked for k, v in params_of(each).items() if now.get(k) != v}


@contextmanager
def tracked(
    call: Call[P], key: str | None = None, resumed_across: Sequence[str] = ()
) -> Iterator[Run]:
    """Log to MLflow, and at the end record the set-up, with what `resumed_across` holds by then."""
    if not call.is_tracked:
        yield cast(Run, _Untracked())
        return
    family, name = call.family, call.stage.name
    _, *after = dropwhile(lambda stage: stage.name != call.stage.group, family.stages)
    later = [each.name for stage in after for each in stage.expanded(call.params)]
    sections, frozen = call.stage.params, _params_of_frozen_stages()
    with track(
        family.name, name, call.params, *sections, later=later, key=key, frozen=frozen
    ) as run:
        yield run
        run.log_resume_changes(resumed_across)
        record_setup(call, resumed_across)


def on_its_devices(call: Call[P], work: Callable[[], None]) -> None:
    if not call.stage.is_shared:
        return work()
    from vlrepro.engine.launch import in_each_process  # torch, which data stages do without
    from vlrepro.engine.sharing import run_with_workers

    return in_each_process(lambda: run_with_workers(work), awaits_machines=False)


def run_plain(call: Call[P], function: Callable[..., Mapping[str, Any] | None]) -> None:
    def tracked_work() -> None:
        with tracked(call) as run:
            run.log_metrics(function(call.params, *filter(None, [call.stage.item])) or {})

    on_its_devices(call, tracked_work)


def publish(call: Call[P], run: Run) -> None:
    """With the scores and curves, since a stage that reruns alone has a row of its own."""
    files = [path for path in map(Path, call.stage.outs) if path.is_relative_to(REPORTS)]
    run.summarise(read_metrics(REPORTS), read_all_curves(REPORTS, call.networks), files)


def run_generation(call: Call[P], function: Callable[[P], None]) -> None:
    with tracked(call) as run:
        whole_config(MODELS)
        SAMPLE_FIGURES.mkdir(parents=True, exist_ok=True)
        function(call.params)
        publish(call, run)
