"""What the drivers of all stages share."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from itertools import dropwhile
from typing import Any

from vlrepro.pipeline.family import Call, P
from vlrepro.tracking.runs import StageRun, track

AFFECTS_RESULTS = False


def tracked(call: Call[P], key: str | None = None) -> AbstractContextManager[StageRun]:
    family, name = call.family, call.stage.name
    _, *after = dropwhile(lambda stage: stage.name != name.partition("@")[0], family.stages)
    later = [each.name for stage in after for each in stage.expanded(call.params)]
    return track(family.name, name, call.params, *call.stage.params, later=later, key=key)


def run_plain(call: Call[P], work: Callable[[P], Mapping[str, Any] | None]) -> None:
    with tracked(call) as run:
        run.log_metrics(work(call.params) or {})
