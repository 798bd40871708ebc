"""A stage's end of tracking. MLflow takes seconds to start, so it runs in a process of its own."""

import atexit
import pickle
import signal
import subprocess
import sys
import time
import uuid
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import asdict
from functools import cache, partial
from typing import Any

from vlrepro.config.schema import flatten
from vlrepro.errors import say
from vlrepro.io.provenance import describe_machine


@cache
def start_tracker() -> Any:
    """Call it early, so that it gets ready while the stage does."""
    # It inherits the block, and so survives these until it can ignore them.
    before = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT, signal.SIGTERM])
    try:
        command = [sys.executable, "-m", "vlrepro.tracking.tracker"]
        atexit.register((tracker := subprocess.Popen(command, stdin=subprocess.PIPE)).kill)
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, before)
    return tracker


class Run:
    """It passes on calls to the methods of a `StageRun`, and to `log_model`."""

    def __init__(self) -> None:
        self._tracker = start_tracker()
        start_tracker.cache_clear()

    def __getattr__(self, name: str) -> Callable[..., None]:
        return partial(self._send, name)

    def _send(self, name: str, *arguments: object) -> None:
        with suppress(BrokenPipeError):  # `close` says so
            self._tracker.stdin.write(pickle.dumps((name, arguments)))
            self._tracker.stdin.flush()

    def log_metrics(self, metrics: Mapping[str, Any], step: int = 0) -> None:
        numbers = {n: float(v) for n, v in flatten(metrics).items() if isinstance(v, int | float)}
        self._send("log_metrics", numbers, step)

    def log_machine(self) -> None:
        self._send("add_machine", describe_machine())

    def close(self, status: str) -> None:
        self.log_machine()
        self._send("finish", status)
        with suppress(BrokenPipeError):
            self._tracker.stdin.close()
        if self._tracker.wait():
            say(
                "Warning: the process that logs to MLflow has died, so this stage's record there "
                "is not whole. Its results are in models/ and reports/ all the same."
            )


@contextmanager
def track(
    family: str,
    stage: str,
    params: Any,
    *sections: str,
    later: Collection[str] = (),
    key: str | None = None,
) -> Iterator[Run]:
    """Track a stage that uses the given `sections` of `params`, as dotted keys.

    `later` are the stages that come after it. An earlier run with the same `key` is continued.
    """
    values = flatten(asdict(params))
    stage_params = {
        name: value
        for name, value in values.items()
        if any(f"{name}.".startswith(f"{section}.") for section in sections)
    }
    run, status = Run(), "KILLED"
    run.make(family, stage, values, later, time.monotonic())
    run.start(stage_params, key or uuid.uuid4().hex)
    try:
        yield run
        status = "FINISHED"
    except Exception:
        status = "FAILED"
        raise
    finally:
        run.close(status)
