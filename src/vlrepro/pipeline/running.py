"""What the drivers of all stages share."""

from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager, nullcontext
from itertools import dropwhile
from typing import Any, cast

from vlrepro.pipeline.family import Call, P
from vlrepro.tracking.relay import Run, track

AFFECTS_RESULTS = False


class _Untracked:
    def __getattr__(self, name: str) -> Callable[..., None]:
        return lambda *_, **__: None


def tracked(call: Call[P], key: str | None = None) -> AbstractContextManager[Run]:
    if not call.is_tracked:
        return nullcontext(cast(Run, _Untracked()))
    family, name = call.family, call.stage.name
    _, *after = dropwhile(lambda stage: stage.name != name.partition("@")[0], family.stages)
    later = [each.name for stage in after for each in stage.expanded(call.params)]
    return track(family.name, name, call.params, *call.stage.params, later=later, key=key)


def on_its_devices(call: Call[P], work: Callable[[], None]) -> None:
    if not call.stage.is_shared:
        return work()
    from vlrepro.engine.launch import in_each_process  # torch, which data stages do without
    from vlrepro.engine.sharing import with_helpers

    return in_each_process(lambda: with_helpers(work), awaits_machines=False)


def run_plain(call: Call[P], work: Callable[..., Mapping[str, Any] | None]) -> None:
    def tracked_work() -> None:
        with tracked(call) as run:
            run.log_metrics(work(call.params, *filter(None, [call.stage.item])) or {})

    on_its_devices(call, tracked_work)
